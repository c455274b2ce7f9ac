"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Results = Annotated[Path, Argument(help="A results directory.")]
Data = Annotated[
    str | None,
    Option(help="A directory or .zip of scans, a manifest or a sigver .npz. Default: synthetic."),
]
MethodFile = Annotated[
    Path | None, Option("--method", help="The Python file of the method, if it is not installed.")
]
Pattern = Annotated[
    str | None, Option(help="The template of the image paths, as in '{writer}/{kind}_{n}.png'.")
]
Writers = Annotated[
    str | None, Option(help="Only these writers of each dataset, as in 1-57 or 3,8,alice.")
]
Runs = Annotated[int | None, Option(min=1, help="Default: the protocol's count; 1 if synthetic.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Seeds the splits and the training.")]
Out = Annotated[Path, Option(help="The results directory.")]
Device = Annotated[str, Option(help="auto takes CUDA if there is one; or cpu, cuda:1, ...")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Skip unusable files, and record that.")]
OppositeHand = Annotated[
    bool, Option("--opposite-hand", help="Count UTSig's opposite-hand images as skilled forgeries.")
]
KeepCopies = Annotated[bool, Option("--keep-copies", help="Keep duplicates, as most papers do.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Distances = Annotated[
    bool | None,
    Option("--distances/--similarities", help="Whether a lower or a higher score is more genuine."),
]
Threshold = Annotated[float | None, Option(help="The system's own threshold, for FRR and FAR.")]
