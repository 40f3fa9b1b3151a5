"""Stands in for NVIDIA's MPS control daemon, which the simulator lacks."""

import os
import sys

MPS_CONTROL = f"""#!{sys.executable}
import os, signal, socket
server = socket.socket(socket.AF_UNIX)
os.chdir(os.environ["CUDA_MPS_PIPE_DIRECTORY"])
server.bind("control")
signal.pause()
"""


def path_with_fake_mps(directory):
    control = directory / "nvidia-cuda-mps-control"
    control.write_text(MPS_CONTROL)
    control.chmod(0o755)
    return f"{directory}:{os.environ['PATH']}"
