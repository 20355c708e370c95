import numpy as np
import pytest

from annserve import AnnserveError
from annserve.memories import CliqueNetwork

torch = pytest.importorskip("torch", reason="DecisiveNets need the decisive extra")

from annserve.memories.decisive import GroupWinners, anneal, multiplications  # noqa: E402


@pytest.fixture
def z():
    return torch.randn(6, 12, generator=torch.Generator().manual_seed(0), requires_grad=True)


@pytest.mark.parametrize("t", [0.1, 3.0])
def test_training_follows_the_published_formula_and_its_gradient(z, t):
    active = z.relu().reshape(6, 3, 4)
    soft = torch.softmax(t * active, dim=2)
    expected = (active * soft / soft.amax(dim=2, keepdim=True)).reshape(6, 12)
    ours = GroupWinners(4, t)(z)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), z) for y in (ours, expected)))


def test_inference_is_the_limit_of_training(z):
    torch.testing.assert_close(GroupWinners(4).eval()(z), GroupWinners(4, 1e9)(z))


def test_inference_keeps_one_winner_even_of_a_tie():
    assert GroupWinners(2).eval()(torch.tensor([[3.0, 3.0, -1.0, -2.0]])).tolist() == [[3, 0, 0, 0]]


def test_groups_of_one_are_relu(z):
    assert torch.equal(GroupWinners(1)(z), z.relu())


def test_the_winners_are_messages(z):
    messages = GroupWinners(4).messages(z)
    assert np.array_equal(messages, z.detach().numpy().reshape(6, 3, 4).argmax(axis=2))
    network = CliqueNetwork(3, 4)
    network.store(messages)
    assert network.contains(messages).all()


def test_annealing_is_geometric():
    model = torch.nn.Sequential(torch.nn.Linear(2, 4), GroupWinners(2))
    for done, t in [(0, 1), (0.5, 10), (1, 100)]:
        anneal(model, done, 1, 100)
        assert model[1].sharpness == pytest.approx(t)


@pytest.mark.parametrize("neurons", [1, 2, 8])
def test_multiplications_fall_as_a_plus_b_over_the_group_size(neurons):
    nn = torch.nn
    layers = [nn.Conv2d(1, 8, 3), GroupWinners(neurons), nn.Conv2d(8, 16, 3), GroupWinners(neurons)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 10), nn.ReLU(), nn.Linear(10, 2))
    dense, sparse = 8 * 16 * 9 + 10 * 2, 16 * 4 * 8 * 9 + 64 * 10
    assert multiplications(model, torch.ones(5, 1, 6, 6)) == dense + sparse // neurons
    assert model.training


def test_units_that_do_not_fill_their_groups_are_refused(z):
    with pytest.raises(AnnserveError, match="multiple of 5"):
        GroupWinners(5)(z)
