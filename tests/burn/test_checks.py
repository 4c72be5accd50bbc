"""One wrong bit, anywhere and at any time, is caught; and nothing else is."""

import random
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from ci_gpu.burn import plan  # noqa: E402
from ci_gpu.burn.worker import precisions  # noqa: E402
from ci_gpu.burn.worker.load import INTEGER_TURN, Load, shape_for  # noqa: E402
from ci_gpu.burn.worker.main import CannotError, available  # noqa: E402
from ci_gpu.burn.worker.memory import Pattern  # noqa: E402
from ci_gpu.burn.worker.precisions import PRECISIONS  # noqa: E402
from ci_gpu.burn.worker.proof import WrongResultError, bits, prove  # noqa: E402

CPU, SHAPE = torch.device("cpu"), (32, 256)
ON_A_CPU = ("int8", "fp8", "bf16", "fp16", "fp32", "fp64")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)


@pytest.fixture(params=ON_A_CPU)
def precision(request):
    found = precisions.on_device(PRECISIONS[request.param], CPU)
    try:
        Load(found, CPU, SHAPE)
    except NotImplementedError:
        pytest.skip(f"this PyTorch has no {request.param} on a CPU")
    return found


def flip(tensor, place, bit):
    bits(tensor).view(-1)[place] ^= torch.tensor(1, dtype=bits(tensor).dtype) << bit


def width(precision):
    return 8 * getattr(torch, precision.result).itemsize


def burn(precision, spoil):
    """`spoil` gets each product and its number. Gives how many there were."""
    count = 0

    def multiply(a, b, out):
        nonlocal count
        product = precision.multiply(a, b, out)
        spoil(product, count)
        count += 1
        return product

    load = Load(precision._replace(multiply=multiply), CPU, SHAPE)
    for _ in range(INTEGER_TURN):
        load.batch()
    assert load.products == count - 4
    return count


def test_no_false_alarm(precision):
    for _ in range(25):
        assert burn(precision, lambda *_: None) >= 12


def test_no_false_alarm_at_a_gpus_depth(precision):
    load = Load(precision, CPU, (32, precision.depth))
    load.batch()
    assert load.products


def test_any_bit_that_is_wrong_once_is_caught(precision):
    for bit in range(width(precision)):
        when, place = bit % 12, random.randrange(SHAPE[0] ** 2)  # the first products included
        with pytest.raises(WrongResultError):
            burn(precision, lambda product, n: n == when and flip(product, place, bit))  # noqa: B023


def test_any_bit_that_is_wrong_every_time_is_caught(precision):
    for bit in range(width(precision)):
        place = random.randrange(SHAPE[0] ** 2)
        with pytest.raises(WrongResultError, match="product of integers"):
            burn(precision, lambda product, _: flip(product, place, bit))  # noqa: B023


@pytest.mark.parametrize("when", [lambda n: True, lambda n: n == 7, lambda n: n >= 2])
def test_a_nan_is_caught(precision, when):
    with pytest.raises(WrongResultError):
        burn(precision, lambda product, n: when(n) and bits(product)[3, 5].fill_(-1))


def test_a_dropped_write_is_caught(precision):
    earlier = []

    def keep_the_old(product, n):
        earlier.append(product.clone())
        if n == 5:
            product.copy_(earlier[4])

    with pytest.raises(WrongResultError):
        burn(precision, keep_the_old)


@pytest.mark.parametrize("inverted", [False, True])
def test_any_bit_of_memory_is_caught(monkeypatch, inverted):
    monkeypatch.setattr("ci_gpu.burn.worker.memory.BLOCK_BYTES", 4096)
    pattern = Pattern(10_000, CPU)
    assert len(set(torch.cat(pattern.blocks).tolist())) == 1250
    if inverted:
        pattern.invert()
    for bit in range(64):
        pattern.check()
        block = random.choice(pattern.blocks)
        place = random.randrange(len(block))
        flip(block, place, bit)
        with pytest.raises(WrongResultError, match="1 words"):
            pattern.check()
        flip(block, place, bit)


def test_every_sum_fits_its_accumulator():
    room = {"int8": 1 << 31, "fp64": 1 << 53}
    assert all(each.most**2 * each.depth < room.get(name, 1 << 24) for name, each in PRECISIONS.items())


@pytest.mark.parametrize("name", ["fp4", "fp8"])
def test_a_split_sum_in_the_results_type_is_still_exact(name):
    precision = PRECISIONS[name]
    a, b = (precisions.integers(precision, (32, precision.depth), CPU)[1] for _ in "ab")
    parts = (x.float() @ y.float().t() / precision.scale**2 for x, y in zip(a.chunk(4, 1), b.chunk(4, 1)))
    prove(sum(part.to(getattr(torch, precision.result)) for part in parts), a, b, precision.scale)


def test_a_worker_is_not_led_to_kernels_that_round_partial_sums():
    environ = {"TORCH_BLAS_PREFER_CUBLASLT": "1", "PYTORCH_TUNABLEOP_ENABLED": "1", "TORCH_BLAS_PREFER_HIPBLASLT": "0"}
    assert plan.environment((), None, environ).keys() & environ.keys() == {"TORCH_BLAS_PREFER_HIPBLASLT"}


def on_amd(monkeypatch, name, architecture):
    with monkeypatch.context() as patch:
        patch.setattr(torch.version, "hip", "6.4")
        patch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(gcnArchName=architecture))
        return precisions.on_device(PRECISIONS[name], torch.device("cuda", 0))


@pytest.mark.parametrize("name", ["bf16", "fp16"])
def test_only_a_radeon_may_sum_inexactly_and_its_faults_are_still_caught(monkeypatch, name):
    def slightly_off(a, b, out):
        return out.copy_(a.float() @ b.float().t() - 0.01 / PRECISIONS[name].scale ** 2)

    radeon, instinct = (
        on_amd(monkeypatch, name, each)._replace(multiply=slightly_off) for each in ("gfx1100", "gfx942:xnack-")
    )
    assert burn(radeon, lambda *_: None)
    for precision, spoil in [
        (instinct, lambda *_: None),
        (radeon, lambda product, n: n == 7 and flip(product, 5, 0)),
        (radeon, lambda product, _: flip(product, int(product.argmax()), 4)),
        (radeon, lambda product, n: n < 2 and bits(product)[3, 5].fill_(-1)),
    ]:
        with pytest.raises(WrongResultError):
            burn(precision, spoil)


def test_a_card_that_hipblaslt_lacks_is_burned_in_the_other_precisions(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: HIPBLAS_STATUS_INVALID_VALUE when calling hipblasLtMatmulAlgoGetHeuristic")

    monkeypatch.setattr(torch, "_int_mm", refuse)
    assert available(CPU, ()).keys() & {"int8", "fp32"} == {"fp32"}
    with pytest.raises(CannotError, match="int8"):
        available(CPU, ["int8"])
    monkeypatch.setattr(torch, "mm", refuse)
    with pytest.raises(RuntimeError):
        available(CPU, ())


def test_fp4s_codes_stand_for_their_values():
    packed, doubled = precisions.integers(PRECISIONS["fp4"], SHAPE, CPU)
    values = torch.tensor([sign * each for sign in (1, -1) for each in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
    pairs = packed.view(torch.uint8).long()
    decoded = torch.stack([values[pairs & 15], values[pairs >> 4]], -1).flatten(1)
    assert torch.equal(decoded * 2, doubled.float())
    prove((decoded @ decoded.t()), doubled, doubled, PRECISIONS["fp4"].scale)


@pytest.mark.parametrize("budget", [1 << 20, 500 << 20, 6 << 30])
@pytest.mark.parametrize("name", PRECISIONS)
def test_cuda_accepts_the_calls(monkeypatch, name, budget):
    from torch._subclasses.fake_tensor import FakeTensorMode

    # Fake tensors know only the form that allocates. It takes the same arguments, and the CPU tests use the other.
    scaled_mm = torch._scaled_mm
    monkeypatch.setattr(torch, "_scaled_mm", lambda *arguments, out, **named: scaled_mm(*arguments, **named))
    monkeypatch.setattr(precisions, "_unit_scales", {})
    precision, cuda = PRECISIONS[name], torch.device("cuda", 0)
    side, depth = shape_for(precision, cuda, budget)
    assert (side, depth) == (4096, precision.depth) or budget < 6 << 30
    assert side % 128 == depth % 128 == 0
    dtype, result = getattr(torch, precision.dtype), getattr(torch, precision.result)
    with FakeTensorMode():
        a, b = (torch.empty(side, depth // (2 if name == "fp4" else 1), dtype=dtype, device=cuda) for _ in "ab")
        product = precision.multiply(a, b, torch.empty(side, side, dtype=result, device=cuda))
    assert (product.shape, product.dtype, product.device) == ((side, side), result, cuda)
