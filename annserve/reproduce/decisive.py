"""DecisiveNets on Fashion-MNIST: a small-scale check of the trend, not the CIFAR-10 result."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from annserve import progress
from annserve.memories import CliqueNetwork
from annserve.memories.base import Symbols
from annserve.memories.decisive import GroupWinners, anneal, multiplications
from annserve.report import Axis, Block, Chart, Heading, Series, Table, Text
from annserve.reproduce.fashion import Labelled
from annserve.reproduce.simulate import random_messages, spoiled

# Only now, as memories.decisive has said how to get it if it is missing.
import torch  # isort: skip

Images = NDArray[np.float32]

_WIDTH, _EPOCHS, _BATCH = 256, 4, 256
_STORED = 100  # winners in the clique network
# ResNet18 on CIFAR-10, in percent: clean by ℓ, and under each noise at ℓ = 1 and 32.
_PUBLISHED = {1: 95.21, 2: 95.25, 4: 94.65, 8: 92.95, 16: 88.95, 32: 84.90}
_PUBLISHED_NOISY = {"Gaussian": (46.4, 56.6), "Shot": (59.5, 64.3), "Impulse": (51.8, 54.8)}
_NOISES: dict[str, Callable[[Images, Generator], NDArray[np.floating]]] = {
    "Clean": lambda images, rng: images,
    "Gaussian": lambda images, rng: images + rng.normal(0, 0.3, images.shape),
    "Shot": lambda images, rng: rng.poisson(5 * images) / 5,
    "Impulse": lambda images, rng: np.where(
        rng.random(images.shape) < 0.2, rng.integers(0, 2, images.shape), images
    ),
}


class _Result(NamedTuple):
    accuracy: dict[str, float]  # percent, by noise
    multiplications: int
    messages: Symbols  # the last hidden layer's winners for each clean test image


def run(data: tuple[Labelled, Labelled], seed: int) -> list[Block]:
    (train, test), rng = data, np.random.default_rng(seed)
    noisy = {name: add(test.images, rng).clip(0, 1).astype(np.float32) for name, add in _NOISES.items()}
    results = {}
    with progress.step("DecisiveNets", len(_PUBLISHED)) as advance, torch.random.fork_rng(devices=[]):
        for neurons in _PUBLISHED:
            torch.manual_seed(seed)  # every ℓ starts from the same weights, and sees the same batches
            results[neurons] = _evaluate(_train(neurons, train), noisy, test.labels)
            advance(1)

    series = [Series(name, list(results), [r.accuracy[name] for r in results.values()]) for name in noisy]
    rows = [
        [
            str(neurons),
            *(f"{a:.1f}" for a in r.accuracy.values()),
            f"{r.multiplications:,}",
            f"{published:.2f}",
        ]
        for (neurons, r), published in zip(results.items(), _PUBLISHED.values(), strict=True)
    ]
    return [
        Heading("DecisiveNets"),
        Text(
            "This is a small-scale check of the trend, not the CIFAR-10 result, and the training schedule "
            f"is a reconstruction. Two dense layers of {_WIDTH} units, in groups of ℓ, are trained once for "
            f"{_EPOCHS} epochs on {len(train.labels):,} clean Fashion-MNIST images (Zalando Research), and "
            f"tested on {len(test.labels):,} with only each group's winner kept. The noises are our own "
            "settings: Gaussian with σ = 0.3, shot with 5 photons for white, and impulses on 20% of pixels."
        ),
        Chart("Accuracy against group size", Axis("ℓ", "log"), Axis("Accuracy, %"), series),
        Table(
            ("ℓ", *noisy, "Multiplications", "Published, clean"),
            rows,
            "Accuracy in percent. This is a small-scale check of the trend, not the CIFAR-10 result: the "
            "published column is ResNet18 on CIFAR-10.",
        ),
        _trends(results),
        Heading("The winners are messages", 3),
        _as_messages({neurons: results[neurons].messages for neurons in (8, 16, 32)}, rng),
    ]


def _train(neurons: int, data: Labelled) -> torch.nn.Sequential:
    images, labels = map(torch.from_numpy, data)
    model = torch.nn.Sequential(
        torch.nn.Linear(images.shape[1], _WIDTH),
        GroupWinners(neurons),
        torch.nn.Linear(_WIDTH, _WIDTH),
        GroupWinners(neurons),
        torch.nn.Linear(_WIDTH, int(labels.max()) + 1),
    )
    batches = [rows for _ in range(_EPOCHS) for rows in torch.randperm(len(labels)).split(_BATCH)]
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for step, rows in enumerate(batches):
        done = step / len(batches)
        anneal(model, done)
        optimiser.param_groups[0]["lr"] = 3e-3 * math.cos(done * math.pi / 2)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval()


def _evaluate(model: torch.nn.Sequential, noisy: dict[str, Images], labels: NDArray[np.int64]) -> _Result:
    inputs = {name: torch.from_numpy(images) for name, images in noisy.items()}
    with torch.no_grad():
        right = {name: model(images).argmax(dim=1).numpy() == labels for name, images in inputs.items()}
        messages = model[3].messages(model[:3](inputs["Clean"]))
    accuracy = {name: 100 * float(flags.mean()) for name, flags in right.items()}
    return _Result(accuracy, multiplications(model, inputs["Clean"]), messages)


def _trends(results: dict[int, _Result]) -> Table:
    rows = []
    for name, (before, after) in {"Clean": (_PUBLISHED[1], _PUBLISHED[32]), **_PUBLISHED_NOISY}.items():
        changes = {neurons: r.accuracy[name] - results[1].accuracy[name] for neurons, r in results.items()}
        best = max(changes, key=changes.__getitem__)
        verdict = "same direction" if changes[32] * (after - before) > 0 else "opposite direction"
        verdict = verdict if abs(changes[32]) > 1 else "too small to tell"
        ours = [f"{changes[32]:+.1f}", verdict, f"{changes[best]:+.1f} at ℓ = {best}"]
        rows.append([name, f"{after - before:+.1f}", *ours])
    return Table(
        ("Images", "Published at ℓ = 32", "Ours at ℓ = 32", "Verdict", "Our best"),
        rows,
        "The change in accuracy from ℓ = 1, in points. It is one training run, so try other seeds.",
    )


def _as_messages(winners: dict[int, Symbols], rng: Generator) -> Table:
    rows = []
    for neurons, messages in winners.items():
        stored, unseen = messages[:_STORED], messages[_STORED:]
        network = CliqueNetwork(messages.shape[1], neurons)
        network.store(stored)
        accepted = [network.contains(m) for m in (stored, unseen, random_messages(network, 10_000, rng))]
        recalled = (network.recall(spoiled(network, stored, rng, erased=1)) == stored).all(axis=1)
        shares = [f"{flags.mean():.1%}" for flags in (*accepted, recalled)]
        rows.append([str(neurons), str(network.clusters), *shares])
    return Table(
        ("ℓ", "Clusters", "Stored, accepted", "Other images", "Random messages", "Recalled, one erased"),
        rows,
        f"The last hidden layer's winners for {_STORED} test images, stored in a clique network. Similar "
        "images share winners, so these messages are confused far more often than random ones would be.",
    )
