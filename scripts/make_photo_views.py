"""Make 10 million real SIFT descriptors from rotated and rescaled views of photo-sift's pictures.

    python scripts/make_photo_views.py OUT_DIR [--rows N] [--pieces N]

A view is a window of one picture at a random place and angle, shrunk up to four times along each of its own
axes, and mirrored half of the time. OpenCV computes every descriptor from pixels; none is a changed copy of
another. Exact repeats are dropped, the rows are shuffled, and 10,000 are held out as queries, so any prefix
of the base is a smaller set of the same kind. It writes photo-views.npy and photo-views-queries.npy (uint8).

It takes about 7 minutes on one core, and goes on from where it was stopped. Run `apt-get update` first.
"""

import argparse
import itertools
import shutil
from pathlib import Path

import cv2
import numpy as np
from make_datasets import PHOTO_PACKAGES, hold_out, unpack

WINDOW = 896  # pixels a side
VIEWS = 32  # of one picture, in one piece of work
LEAST_KEYPOINTS = 3000  # at 800 pixels: smoother pictures cost as much and yield little
SIFT = cv2.SIFT_create(contrastThreshold=0.008)


def shrunk(image: np.ndarray, factor: float) -> np.ndarray:
    return cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def detailed_pictures(work: Path) -> list[str]:
    """The largest file of each picture that has much detail."""
    listed = work / "pictures.txt"
    if not listed.exists():
        root = work / "root" if (work / "root").exists() else unpack(work, *PHOTO_PACKAGES)
        largest = {}
        for path in sorted(root.rglob("*.jpg"), key=lambda path: (path.lstat().st_size, path)):
            name = path.parts[path.parts.index("contents") - 1] if "contents" in path.parts else path.stem
            largest["Elephants" if name.startswith("Elephants") else name] = str(path)
        images = ((path, cv2.imread(path, cv2.IMREAD_GRAYSCALE)) for _, path in sorted(largest.items()))
        kept = [p for p, i in images if len(SIFT.detect(shrunk(i, max(i.shape) / 800))) >= LEAST_KEYPOINTS]
        listed.write_text("\n".join(kept))
    return listed.read_text().splitlines()


def view(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    factors, angle = 4 ** rng.random(2), rng.uniform(0, 2 * np.pi)
    image = shrunk(image, factors.min())
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    axes = turn * (factors / factors.min() * [rng.choice([-1, 1]), 1])
    corner = rng.uniform(0.2, 0.8, 2) * image.shape[::-1] - axes @ [WINDOW / 2, WINDOW / 2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, np.column_stack([axes, corner]), (WINDOW, WINDOW), flags=flags)


def descriptors(picture: str, seed: int) -> np.ndarray:
    image, rng = cv2.imread(picture, cv2.IMREAD_GRAYSCALE), np.random.default_rng(seed)
    found = (SIFT.detectAndCompute(view(image, rng), None)[1] for _ in range(VIEWS))
    return np.concatenate([rows.astype(np.uint8) for rows in found if rows is not None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--pieces", type=int, help="stop after so many new pieces, of about 10 s each")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    work = args.out / "photo-views.partial"
    work.mkdir(parents=True, exist_ok=True)
    pieces, made = [], 0
    for number, picture in enumerate(itertools.cycle(detailed_pictures(work))):
        if sum(map(len, pieces)) >= 1.005 * args.rows + 10_000:
            break
        if not (file := work / f"{number}.npy").exists():
            if made == args.pieces:
                raise SystemExit(f"{sum(map(len, pieces)):,} rows so far")
            np.save(work / "new.npy", descriptors(picture, number))
            (work / "new.npy").rename(file)
            made += 1
        pieces.append(np.load(file, mmap_mode="r"))
    distinct = np.unique(np.concatenate(pieces).view("V128")).view(np.uint8).reshape(-1, 128)
    base, queries = hold_out(distinct, args.rows, seed=0)
    np.save(args.out / "photo-views.npy", base)
    np.save(args.out / "photo-views-queries.npy", queries)
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
