"""Trains on MovieLens ratings, and recommends films: `python movielens.py PATH`.

PATH is a `ratings.csv` of GroupLens (https://grouplens.org/datasets/movielens/), or its folder.
The ids of users and films are the keys as they are: nothing counts or renumbers them.
"""

import argparse
import csv
import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

import heter_ps
from heter_ps.torch import Embedding, SparseOptimizer

DIM, BATCH, PENALTY = 32, 512, 0.1
#: A film needs so many ratings to be recommended.
LEAST_RATINGS = 30


class Factorization(nn.Module):
    """A rating is the mean, plus two biases and the product of two vectors."""

    def __init__(self, mean: float) -> None:
        super().__init__()
        self.mean = mean
        # The first element of a row is its bias.
        self.users = Embedding(1 + DIM, optimizer=heter_ps.Adagrad(lr=0.05))
        self.films = Embedding(1 + DIM, optimizer=heter_ps.Adagrad(lr=0.05))

    def forward(self, users: Tensor, films: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted ratings, and the squared size of the rows that gave them."""
        user, film = self.users(users), self.films(films)
        ratings = self.mean + user[:, 0] + film[:, 0] + (user[:, 1:] * film[:, 1:]).sum(1)
        return ratings, (user.square() + film.square()).sum(1)


def columns(path: Path, *names: str) -> Iterator[tuple[int, list[str]]]:
    """The number of each line of a CSV file, and its cells in the columns called `names`."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        header = file.readline().lower()
        delimiter = max(",;\t", key=header.count)
        found = [name.strip(' "\r\n') for name in header.split(delimiter)]
        if not all(name.lower() in found for name in names):
            raise ValueError(f"{path} must have the columns {', '.join(names)}")
        lines = csv.DictReader(file, found, restval="", delimiter=delimiter)
        for line in lines:
            if any(cells := [line[name.lower()].strip() for name in names]):
                yield 1 + lines.line_num, cells


def read_ratings(path: Path) -> tuple[Tensor, ...]:
    rows = []
    for number, (user, film, rating) in columns(path, "userId", "movieId", "rating"):
        try:
            rows.append((int(user), int(film), float(rating)))
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
        if not math.isfinite(float(rating)):
            raise ValueError(f"{path}:{number}: {rating} is not a rating")
    if len(rows) < 10:
        raise ValueError(f"{path} has fewer than 10 ratings")
    return tuple(map(torch.tensor, zip(*rows, strict=True)))


def train(users: Tensor, films: Tensor, ratings: Tensor, epochs: int) -> Factorization:
    """Trains on nine tenths of the ratings, and prints the error on the rest."""
    test, training = torch.randperm(len(ratings)).tensor_split([len(ratings) // 10])
    model = Factorization(float(ratings[training].mean()))
    optimizer = SparseOptimizer(model)
    print(f"the mean rating: test RMSE {(ratings[test] - model.mean).square().mean().sqrt():.3f}")
    for epoch in range(1, epochs + 1):
        for batch in training[torch.randperm(len(training))].split(BATCH):
            predicted, size = model(users[batch], films[batch])
            optimizer.zero_grad()
            ((predicted - ratings[batch]).square() + PENALTY * size).mean().backward()
            optimizer.step()
        with torch.no_grad():  # An id that training never saw reads as zeros.
            errors = model(users[test], films[test])[0] - ratings[test]
        print(f"epoch {epoch}: test RMSE {errors.square().mean().sqrt():.3f}")
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="ratings.csv, or its folder")
    parser.add_argument("--user", type=int, help="whom to recommend to (default: the first)")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    path = args.path / "ratings.csv" if args.path.is_dir() else args.path
    catalogue = path.with_name("movies.csv")
    try:
        users, films, ratings = read_ratings(path)
        named = columns(catalogue, "movieId", "title") if catalogue.exists() else ()
        titles = dict(cells for _, cells in named)
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f"error: {error}") from None
    user = int(users[0]) if args.user is None else args.user
    if user not in users:
        raise SystemExit(f"error: {path} has no user {user}")

    torch.manual_seed(0)
    model = train(users, films, ratings, args.epochs)
    print(f"{len(model.users.table)} users and {len(model.films.table)} films have rows")

    known, counts = films.unique(return_counts=True)
    unseen = known[(counts >= LEAST_RATINGS) & ~torch.isin(known, films[users == user])]
    scores, _ = model(torch.full_like(unseen, user), unseen)
    print(f"for user {user}:")
    for at in scores.argsort(descending=True)[:10]:
        film = int(unseen[at])
        print(f"  {scores[at]:.2f}  {titles.get(str(film), f'film {film}')}")


if __name__ == "__main__":
    main()
