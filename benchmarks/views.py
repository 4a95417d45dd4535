"""Feed-forward quality as the input views grow in number: python -m benchmarks.views --help"""

from pathlib import Path

import tyro

from benchmarks.scoring import Split
from benchmarks.starts import feed_forward


def main(captures: list[Path], /, *, scorer: Path, work: Path, counts: tuple[int, ...] = (8, 16, 32, 64)) -> None:
    """Score the packaged network with no refinement. The arguments are those of benchmarks.starts."""
    for capture in captures:
        split = Split(capture, scorer, work)
        for count in counts:
            splat = feed_forward(split, "trained", num_views=count)[1]
            psnr = split.score(splat, f"{count}-views")[0]
            print(f"{capture.name}, {min(count, len(split.capture))} views: {psnr:.2f} dB", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
