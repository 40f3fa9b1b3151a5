# The messages, included as "protos/NAME.pb.h", and the gRPC stubs. Those are slow to compile, and
# only the programs themselves link them.
set(out ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${out})
foreach(name agent device_plugin dra keeper ledger plugin_registration pod_resources)
  set(stem ${out}/protos/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto)
  list(APPEND messages ${stem}.pb.cc)
endforeach()

add_library(messages STATIC ${messages})
target_include_directories(messages SYSTEM PUBLIC ${out})
target_link_libraries(messages PUBLIC PkgConfig::protobuf)

add_library(rpc STATIC rpc.cc)
target_link_libraries(rpc PUBLIC base PkgConfig::grpc absl::status absl::strings)

add_library(agent_stubs STATIC ${out}/protos/agent.grpc.pb.cc)
add_library(kubelet_stubs STATIC
  ${out}/protos/device_plugin.grpc.pb.cc ${out}/protos/pod_resources.grpc.pb.cc)
add_library(dra_stubs STATIC
  ${out}/protos/dra.grpc.pb.cc ${out}/protos/plugin_registration.grpc.pb.cc)
foreach(stubs agent_stubs dra_stubs kubelet_stubs)
  target_link_libraries(${stubs} PUBLIC messages rpc)
endforeach()

foreach(generated messages agent_stubs dra_stubs kubelet_stubs)
  target_compile_options(${generated} PRIVATE -w $<$<CONFIG:Release>:-O1>)
endforeach()
set_target_properties(messages PROPERTIES UNITY_BUILD OFF)  # Their file-level names collide.
