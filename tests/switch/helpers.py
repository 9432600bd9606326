import torch
import torch.nn.functional as F

from tests.helpers import assert_same_bits

OPERATORS = {
    *("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_reduce"),
    *("index_put", "put", "embedding_backward", "embedding_bag", "embedding_bag_backward"),
}


def assert_equal(results, wanted):
    for result, right in zip(results, wanted, strict=True):
        assert_same_bits(result.detach().cpu(), right.detach().cpu())


def operands(device="cpu"):
    """A table, indices, updates and a cache. The order of a sum of these shows."""
    random = torch.Generator().manual_seed(0)
    x, updates = (torch.randn(n, 4, generator=random).to(device) for n in (12, 90))
    indices, cache = torch.randint(10, (90,), generator=random), torch.zeros(12, 4)
    return x.requires_grad_(), indices.to(device), updates.requires_grad_(), cache.to(device)


def every_write(x, indices, updates, cache):
    """Each operator that need not wait for a GPU, in its forward or its backward pass."""
    spread, starts = indices[:, None].expand_as(updates), torch.arange(3, device=x.device) ** 5
    cache.index_copy_(0, indices, updates.detach())
    return [
        x[2:].scatter_add(0, spread, updates),
        x.scatter(0, spread[:7, :3], updates.detach()),
        x.scatter_reduce(0, spread, updates, "amax", include_self=False),
        torch.zeros_like(x).index_add(0, indices, updates, alpha=2),
        x.detach().index_reduce(0, indices, updates.detach(), "mean"),
        x.T.index_put((indices % 4, indices), updates[:, 0], accumulate=True),
        x.detach().put(indices, updates[:, 1].detach(), accumulate=True),
        F.embedding(indices, x, padding_idx=1),
        F.embedding_bag(indices, x, starts, mode="sum"),
        F.embedding_bag(indices, x, starts, mode="mean", padding_idx=3),
        F.embedding_bag(indices, x, starts, mode="max"),
    ]


def with_gradients(function, *arguments):
    """Gradients are taken one result at a time, so that torch adds none of them together."""
    x, _, updates, cache = arguments
    results = function(*arguments)
    gradients = [
        torch.autograd.grad(r, (x, updates), r.detach(), retain_graph=True, materialize_grads=True)
        for r in results
        if r.requires_grad
    ]
    return [*results, cache, *(each for pair in gradients for each in pair)]
