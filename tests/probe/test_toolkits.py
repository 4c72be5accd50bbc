"""The probe against NVIDIA's and AMD's own files, which need no GPU. The real libcuda runs only on a simulated node."""

import ctypes
import re
import shlex
import subprocess
import sys

import pytest

from ci_gpu.probe import tasks
from ci_gpu.vendors import runtime as common
from ci_gpu.vendors.amd import probe as hip
from ci_gpu.vendors.nvidia import cuda_errors
from ci_gpu.vendors.nvidia import probe as cuda
from ci_gpu.vendors.nvidia.kernel import PTX
from tests.e2e.checks import alerts, assert_unfit
from tests.probe.checks import FULL, assert_not_probed
from tests.sim import CHECKOUT
from tests.sim.cuda import CUDA_HEADERS, HIP_HEADERS

OLD_PTXAS, NEW_PTXAS = "pip/nvidia/cuda_nvcc/bin/ptxas", "bin/ptxas"
DRIVER, STUB = "driver/cuda-compat", "stub/targets/x86_64-linux/lib/stubs/libcuda.so"
RUNTIMES = {
    "cuda": (cuda.Cuda, CUDA_HEADERS, "cuda.h", f"{DRIVER}/libcuda.so.1"),
    "hip": (hip.Hip, HIP_HEADERS, "hip/hip_runtime_api.h", "hip/usr/lib/x86_64-linux-gnu/libamdhip64.so.5"),
}
CONSTANTS = {
    "cuda": {
        "CU_DEVICE_ATTRIBUTE_COMPUTE_MODE": cuda.COMPUTE_MODE,
        "CU_COMPUTEMODE_PROHIBITED": cuda.PROHIBITED,
        "CU_COMPUTEMODE_EXCLUSIVE_PROCESS": cuda.EXCLUSIVE,
        "CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK": cuda.LINK_ATTRIBUTES["rank"],
        "CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED": cuda.LINK_ATTRIBUTES["atomics"],
        "CUDA_ERROR_TOO_MANY_PEERS": cuda.TOO_MANY_PEERS,
        "CUDA_ERROR_OUT_OF_MEMORY": tasks.OUT_OF_MEMORY,
        "CUDA_ERROR_NOT_INITIALIZED": cuda_errors.NOT_INITIALISED,
        "CUDA_ERROR_DEVICE_UNAVAILABLE": cuda_errors.UNAVAILABLE,
        "CUDA_ERROR_NO_DEVICE": cuda_errors.NO_DEVICE,
        "CUDA_ERROR_SYSTEM_NOT_READY": cuda_errors.NOT_READY,
        "CUDA_ERROR_UNKNOWN": cuda_errors.UNKNOWN,
        **dict(
            zip(
                ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE"),
                cuda_errors.WRONG_LIBRARY,
            )
        ),
        **dict(
            zip(
                ("CUDA_ERROR_ECC_UNCORRECTABLE", "CUDA_ERROR_NVLINK_UNCORRECTABLE", "CUDA_ERROR_CONTAINED"),
                cuda_errors.HARDWARE,
            )
        ),
    },
    "hip": {
        "hipErrorECCNotCorrectable": hip.ECC_ERROR,
        "hipErrorOutOfMemory": tasks.OUT_OF_MEMORY,
        "hipDevP2PAttrPerformanceRank": hip.LINK_RANK,
    },
}
JIT = """
import ctypes, sys
jit, compiler, text = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), sys.argv[2].encode()
for target in sys.argv[3:]:
    options = (ctypes.c_char_p * 1)(f"--gpu-name={target}".encode())
    created = jit.nvPTXCompilerCreate(ctypes.byref(compiler), ctypes.c_size_t(len(text)), text)
    print(created or jit.nvPTXCompilerCompile(compiler, 1, options))
"""


def compile_with_header(kits, vendor, flag, source=""):
    _, folder, header, _ = RUNTIMES[vendor]
    command = ["cc", flag, "-P", "-D__HIP_PLATFORM_AMD__", "-isystem", kits / folder, "-xc", "-"]
    return subprocess.check_output(command, input=f"#include <{header}>\n{source}", text=True)


def calls_of(vendor, monkeypatch):
    """Uses every method against a library that only records. Gives each function's arguments."""
    calls = {}

    class Recorder:
        def __getattr__(self, name):
            return lambda *arguments: calls.update({name: arguments})

    def get(self, *arguments, real=common.Runtime.get):
        return real(self, *arguments) + 2  # devices, and a yes to every question

    monkeypatch.setattr(ctypes, "CDLL", lambda file: Recorder())
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(common.Runtime, "get", get)
    monkeypatch.setattr(cuda, "PROHIBITED", None)
    runtime = RUNTIMES[vendor][0]()
    runtime.code_name(1), runtime.start(), runtime.select(1), runtime.select(0), runtime.free_bytes()
    block = runtime.allocate(64)
    runtime.fill(block, 1), runtime.wrong_words(block, 1), runtime.copy_to_gpu(block, runtime.allocate_on_host(64))
    runtime.connect(0, 1), runtime.copy_to_peer(block, 1, block, 0), runtime.release()
    source = CHECKOUT / f"{type(runtime).__module__.replace('.', '/')}.py"
    assert set(calls) == set(re.findall(r"""["']((?:cu|hip)[A-Z]\w+)["']""", source.read_text()))
    return calls


def width(argument):
    """In bytes, as ctypes passes it."""
    if isinstance(argument, ctypes._SimpleCData):
        return ctypes.sizeof(argument)
    return 4 if isinstance(argument, int) else 8


@pytest.mark.parametrize("vendor", RUNTIMES)
def test_every_call_and_constant_agrees_with_the_header(kits, vendor, monkeypatch):
    header = compile_with_header(kits, vendor, "-E")
    with monkeypatch.context() as patch:
        calls = calls_of(vendor, patch)
    claims = [f"{name} == {value}" for name, value in CONSTANTS[vendor].items()]
    for function, arguments in calls.items():
        parameters = re.search(rf"\b{function}\s*\((.*?)\)\s*;", header, re.DOTALL)[1].split(",")
        kinds = [re.sub(r"\w+\s*$", "", each) for each in parameters if each.strip() not in ("", "void")]
        assert len(kinds) == len(arguments), function
        for kind, argument in zip(kinds, arguments):
            claims.append(f"sizeof({kind}) == {width(argument)} /* {function} */")
            if hasattr(argument, "_obj"):  # it is passed by reference
                claims.append(f"sizeof(*({kind})0) == {width(argument._obj)} /* {function} */")
    compile_with_header(kits, vendor, "-fsyntax-only", "".join(f'_Static_assert({each}, "");\n' for each in claims))


@pytest.mark.parametrize("vendor", RUNTIMES)
def test_the_real_library_has_every_function(kits, vendor, monkeypatch):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", kits / RUNTIMES[vendor][3]], text=True)
    assert set(calls_of(vendor, monkeypatch)) <= set(re.findall(r" T (\w+)", symbols))


@pytest.mark.parametrize(("ptxas", "target"), [(OLD_PTXAS, "sm_35"), (NEW_PTXAS, "sm_90"), (NEW_PTXAS, "sm_121")])
def test_the_kernel_assembles(kits, tmp_path, ptxas, target):
    (tmp_path / "kernel.ptx").write_text(PTX)
    subprocess.run([kits / ptxas, "--warning-as-error", "--gpu-name", target, "kernel.ptx"], cwd=tmp_path, check=True)
    assert b".text.pattern" in (tmp_path / "elf.o").read_bytes()


def test_the_drivers_jit_takes_the_kernel(kits, new_node):
    shell = new_node(share=[kits / DRIVER]).login()

    def statuses(text):
        jit = kits / DRIVER / "libnvidia-ptxjitcompiler.so.1"
        return shell.step(shlex.join([sys.executable, "-c", JIT, str(jit), text, "sm_75", "sm_121"])).log.split()

    assert statuses(PTX) == ["0", "0"]
    assert statuses(PTX.replace("xor.b32", "xor.b33")).count("0") == 0


def test_the_real_libcuda_finds_no_gpu_behind_the_simulated_files(kits, new_node):
    node = new_node(share=[kits / DRIVER])
    node.nvidia(1)
    node.files("/dev/nvidiactl").unlink()
    step = node.runner().job().tool(FULL, env={"LD_LIBRARY_PATH": kits / DRIVER})
    assert_unfit(step, "driver")
    assert "cuInit gives error 100 (CUDA_ERROR_NO_DEVICE)" in alerts(step)


def test_the_toolkits_stub_is_not_probed(kits, node, job):
    node.nvidia(1)
    node.files.write("/home/ci/stubs/libcuda.so.1", (kits / STUB).read_bytes(), 0o755)
    assert_not_probed(job.tool(FULL, env={"LD_LIBRARY_PATH": "/home/ci/stubs"}), "cuInit gives error 34")
