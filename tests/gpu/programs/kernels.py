"""Small kernels in PTX. Each takes one pointer, and runs as one thread."""

from ctypes import addressof, byref, c_uint64, c_void_p

from raw_cuda import attempt, call, get

MALLOC = ".extern .func (.param .b64 block) malloc(.param .b64 bytes);"


def source(body, before=""):
    return f"""
        .version 7.0
        .target sm_70
        .address_size 64
        {before}
        .visible .entry run(.param .u64 target) {{
          .reg .u64 %out, %x, %y;
          ld.param.u64 %out, [target];
          ld.volatile.u64 %x, [%out];
          {body}
          st.volatile.u64 [%out], %x;
          ret;
        }}""".encode()


def counting():
    return source("add.u64 %x, %x, 1;")


def waiting():
    """Runs until its target isn't 0."""
    return source("""
        .reg .pred %zero;
        AGAIN: ld.volatile.u64 %x, [%out];
        setp.eq.u64 %zero, %x, 0;
        @%zero bra AGAIN;""")


def allocating(size):
    """Stores the address that malloc gives it."""
    body = f"""
        .param .b64 bytes; .param .b64 block;
        st.param.b64 [bytes], {size};
        call.uni (block), malloc, (bytes);
        ld.param.b64 %x, [block];"""
    return source(body, MALLOC)


def with_stack(size):
    """Uses the target's value as an index, so that the compiler must keep the frame."""
    body = f"""
        .local .align 8 .b8 frame[{size}];
        mov.u64 %y, frame;
        add.u64 %y, %y, %x;
        st.local.u64 [%y], %x;
        add.u64 %y, %y, %x;
        ld.local.u64 %x, [%y];"""
    return source(body)


def with_table(size):
    """Its module has `size` bytes of global data."""
    return source("mov.u64 %x, table;", f".global .align 8 .b8 table[{size}];")


def load(ptx):
    return get("cuModuleGetFunction", get("cuModuleLoadData", ptx), b"run")


def load_lazily(ptx):
    """Returns a CUkernel, as the CUDA runtime does it. Its module loads at its first launch."""
    return get("cuLibraryGetKernel", get("cuLibraryLoadData", ptx, 0, 0, 0, 0, 0, 0), b"run")


def launch(kernel, target, stream=0):
    argument = c_uint64(target)
    arguments = (c_void_p * 1)(addressof(argument))
    return attempt("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0)


def new_counter(size=8):
    address = get("cuMemAlloc_v2", size)
    call("cuMemsetD8_v2", address, 0, size)
    return address


def value_at(address):
    value = c_uint64()
    call("cuMemcpyDtoH_v2", byref(value), address, 8)
    return value.value
