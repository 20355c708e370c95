import json
import os

import numpy as np
import pytest

from annserve import AnnserveError
from annserve.memories import CliqueNetwork, DamagedMemoryError, Hopfield, Willshaw
from annserve.reproduce.simulate import random_messages, spoiled


@pytest.fixture
def path(tmp_path):
    network = CliqueNetwork(3, 5)
    network.store([[0, 1, 2], [4, 4, 4]])
    network.save(tmp_path / "net.npz")
    return tmp_path / "net.npz"


def rewrite(path, connections=None, **changes):
    with np.load(path) as file:
        header = json.loads(file["header"].tobytes()) | changes
        connections = file["connections"] if connections is None else connections
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), connections=connections)


@pytest.mark.parametrize(
    ("kind", "sizes"), [(CliqueNetwork, (5, 70)), (Willshaw, (130, 4)), (Hopfield, (90,))]
)
def test_a_loaded_memory_answers_alike_and_goes_on_storing(tmp_path, kind, sizes):
    rng, memory = np.random.default_rng(0), kind(*sizes)
    messages = random_messages(memory, 400, rng)
    memory.store(messages[:300])
    memory.save(str(path := tmp_path / "índice 索引" / "no suffix"))
    loaded = kind.load(path)
    cues = spoiled(memory, messages, rng, erased=2)
    for _ in range(2):
        assert (repr(loaded), loaded.density) == (repr(memory), memory.density)
        assert np.array_equal(loaded.recall(cues), memory.recall(cues))
        for either in (memory, loaded):
            either.store(messages[300:])


def test_a_clique_connection_takes_one_bit(tmp_path):
    network = CliqueNetwork(8, 256)
    network.save(tmp_path / "net")
    assert network.bits / 8 < (tmp_path / "net").stat().st_size < network.bits / 8 + 1000
    assert network.nbytes == 2048**2 / 8


def test_format_1_keeps_its_meaning(tmp_path):
    header = b'{"format": 1, "kind": "clique", "stored": 1, "settings": {"clusters": 3, "neurons": 2}}'
    # Towards cluster 1 from the neurons of cluster 0, then towards cluster 2 from those of clusters 0 and 1.
    connections = np.array([[0], [0b01], [0], [0b10], [0b10], [0]], "<u8")
    np.savez(tmp_path / "old.npz", header=np.frombuffer(header, np.uint8), connections=connections)
    assert CliqueNetwork.load(tmp_path / "old.npz").recall([-1, -1, 1]).tolist() == [1, 0, 1]


def test_every_truncation_is_refused(path):
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(DamagedMemoryError, match=r"net\.npz"):
            CliqueNetwork.load(path)


@pytest.mark.parametrize("flip", [0x01, 0xFF])
def test_no_flipped_byte_changes_the_memory(path, flip):
    content, original = path.read_bytes(), CliqueNetwork.load(path)
    everything = np.indices((5, 5, 5)).reshape(3, -1).T
    refused = 0
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ flip]) + content[place + 1 :])
        try:
            loaded = CliqueNetwork.load(path)
        except DamagedMemoryError:
            refused += 1
        else:  # the byte was a date or the like
            assert (repr(loaded), loaded.density) == (repr(original), original.density)
            assert np.array_equal(loaded.contains(everything), original.contains(everything))
    assert refused > len(content) / 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 2}, "upgrade"),
        ({"kind": "hopfield"}, "holds a hopfield memory"),
        ({"settings": {"clusters": 4, "neurons": 5}}, "do not match"),
        ({"settings": {"clusters": 3, "neurons": 10**9}}, "damaged"),
        ({"connections": np.full((15, 1), 1 << 5, np.uint64)}, "do not exist"),
        ({"connections": np.array([{"a": 1}], object)}, "pickle"),
    ],
)
def test_a_sound_archive_of_the_wrong_things_is_refused(path, changes, cause):
    rewrite(path, **changes)
    with pytest.raises(AnnserveError, match=cause):
        CliqueNetwork.load(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(AnnserveError, match=r"no file .*absent"):
        Hopfield.load(tmp_path / "absent")


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        CliqueNetwork(3, 5).save(path)
    assert len(CliqueNetwork.load(path)) == 2
    assert list(path.parent.iterdir()) == [path]
