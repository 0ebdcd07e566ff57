"""Seccomp filters like those of container runtimes."""

import ctypes
import platform
import struct

IO_URING_SETUP = 425
STATX = {"x86_64": 332, "aarch64": 291}[platform.machine()]


def refusing_io_uring(code):
    return refusing(IO_URING_SETUP, code)


def refusing(call, code):
    """A function for a child process, after which that system call fails in it with `code`."""
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    fail, allow = 0x0005_0000, 0x7FFF_0000
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    steps = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, call),
        (give, 0, 0, fail | code),
        (give, 0, 0, allow),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]

    def install():
        head = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(program)))
        assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
        assert prctl(set_seccomp, filter_mode, ctypes.addressof(head), 0, 0) == 0

    return install
