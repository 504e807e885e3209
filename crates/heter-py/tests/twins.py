"""One model on `nn.Embedding` and on ours, for whatever surrounds it to treat alike."""

import torch
from torch import nn

import heter_ps
import heter_ps.torch as H

ROWS, RATE = 12, 0.1


class Model(nn.Module):
    """Its rule is SGD, which shows a gradient that is scaled wrongly."""

    def __init__(self, ours, **options):
        super().__init__()
        random = torch.Generator().manual_seed(0)
        users, items = torch.randn(2, ROWS, 3, generator=random)
        self.ours = ours
        if ours:
            rule = heter_ps.SGD(RATE)
            self.user = H.Embedding.from_pretrained(users, rule, freeze=False, **options)
            self.items = H.EmbeddingBag.from_pretrained(items, rule, freeze=False, **options)
        else:
            self.user = nn.Embedding.from_pretrained(users, freeze=False)
            self.items = nn.EmbeddingBag.from_pretrained(items, freeze=False)
        self.head = nn.Linear(6, 1)
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.normal_(generator=random)

    def forward(self, keys):
        rows = torch.cat([self.user(keys[:, 0]), self.items(keys[:, 1:])], 1)
        return (self.head(rows.tanh()).squeeze(1) - keys[:, 0] % 2).square().mean()

    def optimizer(self):
        dense = torch.optim.SGD(self.parameters(), RATE)
        return H.SparseOptimizer(self, dense=dense) if self.ours else dense

    def weights(self):
        """Under ranks, all call it."""
        keys, was_training = torch.arange(ROWS), self.training
        with torch.no_grad():
            rows = [self.eval().user(keys), self.items(keys[:, None])]
        self.train(was_training)
        head = self.head.weight.detach()
        return [*rows, head.full_tensor() if hasattr(head, "full_tensor") else head.clone()]


def batches(count, seed=0, size=8):
    return torch.randint(ROWS, (count, size, 3), generator=torch.Generator().manual_seed(seed))


def train(model, optimizer, data, after_backward=lambda: None):
    for keys in data:
        model(keys).backward()
        after_backward()
        optimizer.step()
        optimizer.zero_grad()
