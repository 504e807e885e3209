"""Two-tower retrieval on MovieLens: `python movielens.py PATH`.

PATH is a `ratings.csv` of GroupLens (https://grouplens.org/datasets/movielens/), or its folder.
The ids of users and films are text, and nothing counts or renumbers them.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

import heter_ps
import heter_ps.torch as H

DIM, BATCH, TEMPERATURE = 32, 512, 0.2
#: A film gets its row once training has met it so often.
ADMIT_AFTER = 3


class Towers(nn.Module):
    """A user's score for a film is the cosine of their vectors."""

    def __init__(self) -> None:
        super().__init__()
        rule = heter_ps.Adagrad(lr=0.05)
        self.users = H.Embedding(DIM, rule, name="users", init=heter_ps.Normal(0.1))
        self.films = H.Embedding(
            DIM, rule, name="films", init=heter_ps.Normal(0.1), admit_after=ADMIT_AFTER
        )
        self.taste = nn.Linear(DIM, DIM, bias=False)
        nn.init.eye_(self.taste.weight)

    def forward(self, users: Tensor, films: Tensor) -> Tensor:
        """The score of each user for each film."""
        towers = self.taste(self.users(users)), self.films(films)
        user, film = (nn.functional.normalize(vectors, eps=1e-3) for vectors in towers)
        return user @ film.T / TEMPERATURE


def columns(path: Path, *names: str) -> Iterator[list[str]]:
    """The cells of each line of a CSV file, in the columns called `names`."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        header = file.readline().lower()
        delimiter = max(",;\t", key=header.count)
        found = [name.strip(' "\r\n') for name in header.split(delimiter)]
        if not all(name.lower() in found for name in names):
            raise ValueError(f"{path} must have the columns {', '.join(names)}")
        lines = csv.DictReader(file, found, restval="", delimiter=delimiter)
        for line in lines:
            if all(cells := [line[name.lower()].strip() for name in names]):
                yield cells
            elif any(cells):
                raise ValueError(f"{path}:{1 + lines.line_num}: it lacks one of {', '.join(names)}")


def train(model: Towers, pairs: Tensor, epochs: int, folder: Path | None) -> None:
    """Goes on from the checkpoint in `folder`, and saves one there after each epoch."""
    optimizer = H.SparseOptimizer(model, dense=torch.optim.Adam(model.parameters(), lr=1e-3))
    done = H.load(folder, model, optimizer)["epochs"] if folder and folder.exists() else 0
    films, places, counts = pairs[:, 1].unique(return_inverse=True, return_counts=True)
    # The other films of a batch are the negatives, which holds a popular film's fame against it.
    fame = (counts / counts.sum()).log()[places]
    for epoch in range(done + 1, epochs + 1):
        order = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(epoch))
        for batch in order.split(BATCH):
            scores = model(*pairs[batch].T) - fame[batch]
            loss = nn.functional.cross_entropy(scores, torch.arange(len(batch)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: {len(model.films.table)} of {len(films)} films have rows")
        if folder:
            H.save(folder, model, optimizer, metadata={"epochs": epoch})


def best_ten(scores: Tensor, films: Tensor, seen: Tensor) -> Tensor:
    return films[
        scores.masked_fill(torch.isin(films, seen), -torch.inf).argsort(descending=True)[:10]
    ]


@torch.no_grad()
def report(model: Towers, training: Tensor, test: Tensor) -> None:
    """Prints the share of each user's held-out films that is among the ten best, on average."""
    films, counts = training[:, 1].unique(return_counts=True)
    recalls = []
    for user in test[:, 0].unique():
        seen, wanted = (pairs[pairs[:, 0] == user, 1] for pairs in (training, test))
        both = model(user[None], films)[0], counts.float()
        recalls.append([torch.isin(wanted, best_ten(s, films, seen)).float().mean() for s in both])
    ours, popular = torch.tensor(recalls).mean(0)
    print(f"recall at 10: {ours:.3f} (of the most popular films: {popular:.3f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="ratings.csv, or its folder")
    parser.add_argument("--user", help="whom to recommend to (default: the first)")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--checkpoint", type=Path, help="a folder to save to and resume from")
    args = parser.parse_args()
    path = args.path / "ratings.csv" if args.path.is_dir() else args.path
    catalogue = path.with_name("movies.csv")
    try:
        ids = list(columns(path, "userId", "movieId"))
        titles = dict(columns(catalogue, "movieId", "title")) if catalogue.exists() else {}
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f"error: {error}") from None
    if len(ids) < 10:
        raise SystemExit(f"error: {path} has fewer than 10 ratings")
    pairs, user = torch.from_numpy(heter_ps.hash_ids(ids)), args.user or ids[0][0]
    key = torch.from_numpy(heter_ps.hash_ids([user]))
    if key not in pairs[:, 0]:
        raise SystemExit(f"error: {path} has no user {user}")

    torch.manual_seed(0)
    test, training = pairs[torch.randperm(len(pairs))].tensor_split([len(pairs) // 10])
    train(model := Towers(), training, args.epochs, args.checkpoint)
    report(model.eval(), training, test)

    names = dict(zip(pairs[:, 1].tolist(), (film for _, film in ids), strict=True))
    films = torch.from_numpy(model.films.table.keys("int64"))
    print(f"for user {user}:")
    for film in best_ten(model(key, films)[0], films, pairs[pairs[:, 0] == key, 1]).tolist():
        print(f"  {titles.get(names[film], f'film {names[film]}')}")


if __name__ == "__main__":
    main()
