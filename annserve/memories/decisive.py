"""DecisiveNets: deep networks whose layers speak in clique messages. This needs the `decisive` extra.

The activation is the published one. Raising t during training, and keeping only the winners at inference,
are a reconstruction.
"""

from typing import Any

from annserve.errors import AnnserveError, InvalidInputError
from annserve.memories.base import Symbols, as_setting


class MissingTorchError(AnnserveError, ImportError):
    code = "missing_extra"


try:
    import torch
except ModuleNotFoundError as error:
    raise MissingTorchError("DecisiveNets need PyTorch; run pip install '.[decisive]' in a clone") from error


class GroupWinners(torch.nn.Module):  # type: ignore[misc]
    """An activation under which each group of `neurons` units competes. With one a group, it is ReLU.

    While training it gives σ(z) · softmax(tσ(z)) / max softmax(tσ(z)) in each group, where σ is ReLU and t
    is `sharpness`. In eval mode only each group's winner is left. Groups run along dimension 1: the features
    of a dense layer, or the channels of a convolution.
    """

    def __init__(self, neurons: int, sharpness: float = 1.0) -> None:
        super().__init__()
        self.neurons = as_setting(neurons, "neurons", 1)
        self.sharpness = sharpness

    def forward(self, z: torch.Tensor) -> torch.Tensor:
        groups = self._groups(z)
        if self.neurons == 1:
            return z.relu()
        if self.training:
            active = groups.relu()
            # The ratio of the two softmaxes, whose normalising sums cancel. It cannot overflow.
            kept = active * torch.exp(self.sharpness * (active - active.amax(dim=2, keepdim=True)))
        else:
            best, winner = groups.max(dim=2, keepdim=True)
            kept = torch.zeros_like(groups).scatter(2, winner, best.relu())
        return kept.flatten(1, 2)

    def messages(self, z: torch.Tensor) -> Symbols:
        """Each group's winner, a row for each sample: what `CliqueNetwork.store` takes."""
        winners: Symbols = self._groups(z).argmax(dim=2).flatten(1).cpu().numpy()
        return winners

    def extra_repr(self) -> str:
        return f"neurons={self.neurons}, sharpness={self.sharpness:g}"

    def _groups(self, z: torch.Tensor) -> torch.Tensor:
        if z.dim() < 2 or z.shape[1] % self.neurons:
            raise InvalidInputError(
                f"expected (samples, a multiple of {self.neurons} units, ...), got {tuple(z.shape)}"
            )
        return z.unflatten(1, (z.shape[1] // self.neurons, self.neurons))


def anneal(model: torch.nn.Module, done: float, first: float = 0.5, last: float = 50.0) -> None:
    """Set t in all of a model's activations. It rises geometrically as `done` goes from 0 to 1."""
    if not (0 <= done <= 1 and 0 < first <= last):
        raise InvalidInputError(f"expected 0 ≤ done ≤ 1 and 0 < first ≤ last; got {done}, {first} and {last}")
    for layer in model.modules():
        if isinstance(layer, GroupWinners):
            layer.sharpness = first * (last / first) ** done


def multiplications(model: torch.nn.Module, samples: torch.Tensor) -> int:
    """The multiplications that a model's dense and convolution layers need for one sample, at inference.

    A layer that reads a `GroupWinners` directly needs one input of each group, so the count is A + B/ℓ.
    It is what sparse hardware would do: PyTorch itself still multiplies the zeros.
    """
    weighted = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)
    # By address, so that a flattened view is recognised. Holding the tensors keeps the addresses theirs.
    sparse: dict[int, tuple[int, torch.Tensor]] = {}
    counts: list[int] = []

    def count(layer: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
        if isinstance(layer, GroupWinners):
            sparse[output.data_ptr()] = layer.neurons, output
        elif isinstance(layer, weighted):
            neurons, _ = sparse.get(inputs[0].data_ptr(), (1, None))
            counts.append(output.numel() * layer.weight[0].numel() // neurons)

    modes = {layer: layer.training for layer in model.modules()}
    hooks = [layer.register_forward_hook(count) for layer in modes]
    try:
        with torch.no_grad():
            model.eval()(samples[:1])
    finally:
        for hook in hooks:
            hook.remove()
        for layer, training in modes.items():
            layer.training = training
    return sum(counts)
