"""What the recorders share that have the reference's own classes build their checkpoint."""

import math
import tarfile
import zlib

import torch


@torch.no_grad()
def redraw(model, gains=(), levels=()):
    """Make every parameter random, since norms, Snakes and scales begin as constants. Each fits in bfloat16.

    If a name holds a key of `gains`, the tensor has that gain; if one of `levels`, it lies around that level.
    """
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        if level := _find(levels, name):
            noise = level * (1 + 0.2 * noise)
        elif parameter.dim() == 1:
            noise = noise * (_find(gains, name) or (0.02 if name.endswith("bias") else 0.2))
            noise += name.endswith(("weight", "scale", "gamma"))
        else:
            inputs = parameter.shape[-1] if "experts" in name else math.prod(parameter.shape[1:])
            noise *= (_find(gains, name) or 0.9) / (1 if "embed" in name else math.sqrt(inputs))
        parameter.copy_(noise.bfloat16())
    return model.eval()


def _find(table, name):
    return next((value for part, value in dict(table).items() if part in name), None)


def pack(paths, archive_path):
    def anonymous(entry):
        return entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", mode=0o644, deep=False)

    with tarfile.open(archive_path, "w:xz") as archive:
        for path in sorted(paths):
            archive.add(path, path.name, filter=anonymous)
