# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "opencv-python-headless", "scikit-image==0.26.0"]
# ///
"""Make the bundled sample, of SIFT descriptors. The credits are in annserve/datasets/sample/README.md.

uv run scripts/make_sample.py
"""

from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np

PHOTOS = (
    "astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "grass.png", "gravel.png",
    "hubble_deep_field.jpg", "retina.jpg", "rocket.jpg",
)  # fmt: skip
ROWS, QUERIES = 29_000, 1_000  # what fits in 3 MB, compressed
TARGET = Path(__file__).parents[1] / "annserve" / "datasets" / "sample" / "sample.npz"


def descriptors(photo: str) -> np.ndarray:
    image = cv2.imread(str(files("skimage") / "data" / photo), cv2.IMREAD_GRAYSCALE)
    sift = cv2.SIFT_create(nfeatures=8_000, contrastThreshold=0.004)
    return sift.detectAndCompute(image, None)[1].astype(np.uint8)


if __name__ == "__main__":
    rows = np.unique(np.concatenate([descriptors(photo) for photo in PHOTOS]), axis=0)
    if len(rows) < ROWS + QUERIES:
        raise SystemExit(f"only {len(rows)} descriptors; {ROWS + QUERIES} are needed")
    np.random.default_rng(0).shuffle(rows)
    np.savez_compressed(TARGET, train=rows[QUERIES : QUERIES + ROWS], test=rows[:QUERIES])
    print(f"{TARGET.name}: {TARGET.stat().st_size:,} bytes, from {len(rows):,} descriptors")
