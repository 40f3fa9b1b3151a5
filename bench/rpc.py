"""gRPC with the project's protos, from the descriptors that `make bench` writes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from processes import Failure

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Children only exec.

import grpc  # noqa: E402
from google.protobuf import descriptor_pb2, message_factory  # noqa: E402


class Protos:
    """Makes messages and calls by their full names."""

    def __init__(self, build: Path) -> None:
        described = (build / "bench/protos.desc").read_bytes()
        files = descriptor_pb2.FileDescriptorSet.FromString(described).file
        self.types = message_factory.GetMessages(list(files))
        self.methods = {
            f"{file.package}.{service.name}/{method.name}": method
            for file in files
            for service in file.service
            for method in service.method
        }

    def request(self, method: str) -> Any:
        return self.types[self.methods[method].input_type[1:]]

    def response(self, method: str) -> Any:
        return self.types[self.methods[method].output_type[1:]]


class Client:
    """Calls one service on a unix socket."""

    def __init__(self, protos: Protos, socket: Path, service: str) -> None:
        self._protos, self._service = protos, service
        options = {
            "grpc.default_authority": "localhost",
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,  # Don't inherit the back-off of an earlier one.
        }
        self.channel = grpc.insecure_channel(f"unix:{socket}", list(options.items()))

    def __call__(self, name: str, /, **fields: Any) -> Any:
        """Returns the response, or for a stream an iterator of them."""
        method = f"{self._service}/{name}"
        stream = self._protos.methods[method].server_streaming
        call = (self.channel.unary_stream if stream else self.channel.unary_unary)(
            f"/{method}", response_deserializer=self._protos.response(method).FromString
        )
        request = self._protos.request(method)(**fields).SerializeToString()
        try:
            return call(request, timeout=None if stream else 60)
        except grpc.RpcError as error:
            raise Failure(f"{name}: {error.details()}") from error


def agent_client(protos: Protos, state: Path) -> Client:
    return Client(protos, state / "agent.sock", "gpuslice.v1.Agent")
