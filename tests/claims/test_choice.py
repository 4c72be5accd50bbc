"""Which of the free GPUs a claim takes."""

import random
import struct

import pytest

from ci_gpu.claims.choice import choose
from tests.claims.support import claim
from tests.sim.nvidia_machines import healthy, set_links


def host(linked=lambda n: ""):
    """Eight GPUs: four to a NUMA node, and two to a PCIe switch."""
    return {str(n): ("H100", str(linked(n)), str(n // 4), f"switch {n // 2}", f"card {n}") for n in range(8)}


PCIE, BOARD, PAIRS = host(), host(lambda n: "NVSwitch"), host(lambda n: n // 2)
CROSSED, ONE_PAIR = host(lambda n: n % 4), host(lambda n: "bridge" * (n < 2))


@pytest.mark.parametrize(
    ("places", "free", "count", "chosen"),
    [
        (PCIE, "1234567", 2, "23"),
        (PCIE, "1234567", 4, "4567"),
        (PCIE, "0123567", 1, "5"),
        (PCIE, "0123567", 3, "567"),
        (PCIE, "1245", 2, "45"),
        (BOARD, "012345", 2, "45"),
        (PAIRS, "012456", 1, "2"),
        (PAIRS, "1234", 2, "23"),
        (PAIRS, "234567", 4, "4567"),
        (CROSSED, "015", 2, "15"),
        (ONE_PAIR, "012345", 1, "2"),
        (ONE_PAIR, "012345", 2, "01"),
    ],
)
def test_it_takes_close_gpus_and_leaves_whole_groups_free(places, free, count, chosen):
    assert "".join(sorted(choose({gpu: places[gpu] for gpu in free}, count))) == chosen


def test_it_always_gives_so_many_different_free_gpus():
    chance = random.Random(16)
    for _ in range(2000):
        free = {str(n): tuple(chance.choices(["", "a", "b"], k=chance.randint(3, 6))) for n in range(9)}
        chosen = choose(free, count := chance.randint(1, 9))
        assert len(chosen) == len(free.keys() & chosen) == count


def test_bridged_pairs_are_read_from_the_driver(node, new_job):
    gpus = healthy(node, 4, "NVIDIA H100 NVL", GpuFabricInfo=bytes(25))
    for gpu, peer in zip(gpus, (*gpus[2:], *gpus[:2])):
        set_links(gpu, 12)
        far_end = struct.pack("16s5I32s", b"", 0, int(peer.address[5:7], 16), 0, 0, 0, b"")
        for link in range(12):
            gpu.answer(f"DeviceGetNvLinkRemotePciInfo_v2.{link}", far_end)
    assert [claim(new_job(), count) for count in (1, 2, 1)] == ["0", "1,3", "2"]


def test_numa_nodes_are_read_from_the_bus(node, new_job):
    for gpu in node.nvidia(4):
        node.files.attributes(gpu.sysfs, {"numa_node": gpu.index % 2})
    assert [claim(new_job(), count) for count in (1, 2)] == ["0", "1,3"]


def test_xgmi_hives_are_read_from_the_topology(node, new_job):
    for gpu in node.amd(4):
        properties = node.files(f"{gpu.topology}/properties")
        properties.write_text(f"{properties.read_text()}hive_id {77 + gpu.index % 2}\n")
    assert [claim(new_job(), count) for count in (1, 2)] == ["0", "1,3"]
