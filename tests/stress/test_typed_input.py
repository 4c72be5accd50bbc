"""Options and device masks: whatever is typed gives a value or the documented error."""

import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.config import parsing
from ci_gpu.config.options import options_of
from ci_gpu.config.settings import BurnSettings, LaunchSettings
from ci_gpu.gate import selection
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import AMD, NVIDIA, Gpu, Inventory
from ci_gpu.util.errors import UsageError
from tests.stress.inputs import made_of, seeded

OPTIONS = {each.name: each.parse for kind in (BurnSettings, LaunchSettings) for each in options_of(kind)}
NAMES = ("0", "1", "2", "1:7", "all", "none", "GPU-", "GPU-a", "GPU-a1", "MIG-b7", "renderD129", "nvidia.com/gpu=1")
SICK = Fault("it is lost", "", Reason.HARDWARE)


def gpu(vendor, number, **facts):
    file = f"/dev/nvidia{number}" if vendor == NVIDIA else f"/dev/dri/renderD{128 + number}"
    return Gpu(vendor, number, **{"address": f"0:{number}:0.0", "uuid": f"GPU-a{number}", "file": file, **facts})


PLAIN = [Inventory(tuple(gpu(vendor, number) for number in range(3))) for vendor in (NVIDIA, AMD)]
INVENTORIES = [
    *PLAIN,
    Inventory((gpu(NVIDIA, 0, model="A"), gpu(NVIDIA, 1, model="B"), gpu(AMD, 2, denied_file="/dev/kfd"))),
    Inventory((gpu(NVIDIA, 0), gpu(NVIDIA, 1, instance=7, uuid="MIG-b7", parent_uuid="GPU-a1"))),
    *(Inventory((gpu(v, 0, present=False), gpu(v, 1, uuid="", fault=SICK), gpu(v, 2))) for v in (NVIDIA, AMD)),
    Inventory(fault=SICK),
]
lists = st.lists(st.sampled_from(NAMES) | made_of(*NAMES, most=2), max_size=4).map(",".join)
masks = st.dictionaries(
    st.sampled_from([f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "ROCR", "HIP", "NVIDIA")]), lists
)


@settings(seeded, max_examples=600)
@given(made_of(*NAMES, *",;-=.s%~/([{*\\", "(?", "(?i)", "(?a)(?u)", "{9999999999}", "bf16", "MiB", "true", most=5))
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")  # Python's, about odd patterns
def test_every_option_gives_a_usable_value_or_a_value_error(text):
    for name, parse in OPTIONS.items():
        with suppress(ValueError):
            value = parse(text)
            assert not isinstance(value, float) or 0 <= value < math.inf, name


@seeded
@given(st.lists(st.integers(1, 65535), min_size=1, unique=True), st.sampled_from([",", " ", "\n", " ,\r\n"]))
def test_a_list_comes_back_whatever_parts_it(numbers, joint):
    text = joint.join(map(str, numbers))
    assert parsing.ports(text) == tuple(map(int, parsing.devices(text))) == tuple(numbers)


@settings(seeded, max_examples=600)
@given(st.sampled_from(INVENTORIES), masks)
def test_any_mask_gives_some_of_the_jobs_own_gpus(inventory, environ):
    found = selection.resolve(inventory, environ, (), ())
    assert set(found.ids) <= {each.id for each in inventory.gpus if each.present}


@seeded
@given(st.sampled_from(INVENTORIES), masks, lists, lists)
def test_any_devices_give_gpus_of_the_host_or_wrong_usage(inventory, environ, devices, exclude):
    devices, exclude = parsing.items(devices), parsing.items(exclude)
    with suppress(UsageError):
        found = selection.resolve(inventory, environ, devices, exclude)
        assert set(found.ids) <= {each.id for each in inventory.gpus} - set(exclude)


@settings(seeded, max_examples=600)
@given(st.sampled_from(PLAIN), masks, st.sets(st.sampled_from("012"), min_size=1))
def test_an_exported_mask_leaves_the_job_just_the_fit_gpus(inventory, environ, healthy):
    before = selection.resolve(inventory, environ, (), ())
    if fit := [each for each in inventory.gpus if each.id in healthy.intersection(before.ids)]:
        after = selection.resolve(inventory, {**environ, **selection.narrowed(before, fit, environ)}, (), ())
        assert after.ids == tuple(each.id for each in fit)
