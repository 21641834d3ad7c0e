#!/usr/bin/env python3
"""Write image files of many kinds, and record what Pillow and transformers make of each.

pillow_cases.py OUT_DIR [--resizes N] [--photo]

OUT_DIR/cases.json gives the SHA-256 of the expected RGB bytes of each decoding and resizing.
"""

import argparse
import hashlib
import io
import json
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb

ORIENTATION = 0x0112


def picture(width: int, height: int, rng: np.random.Generator) -> Image.Image:
    """Gradients, hard edges and grain, in RGBA."""
    y, x = np.mgrid[:height, :width]
    planes = [x * 255 // width, y * 255 // height, (x // 5 + y // 3) % 2 * 255, (x * 9 + y * 5) % 256]
    grain = rng.integers(-25, 25, (height, width, 4))
    return Image.fromarray((np.dstack(planes) + grain).clip(0, 255).astype(np.uint8))


def chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def write_png16(path: Path, samples: np.ndarray, colour_type: int) -> None:
    """Pillow reads 16-bit colour but does not write it."""

    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_tiled(
    path: Path, image: Image.Image, tile: tuple[int, int] | None, planar: bool, extra: int = 2, **options: Any
) -> None:
    """Pillow reads tiles and planes but does not write them, so each is packed as a file of its own."""

    def packed(part: Image.Image) -> tuple[dict[int, Any], bytes]:
        part.save(file := io.BytesIO(), "TIFF", **options)
        tags = dict(Image.open(file).tag_v2)
        return tags, file.getvalue()[tags[273][0] :][: tags[279][0]]

    width, height = tile or (image.width, 10)
    corners = [(x, y) for y in range(0, image.height, height) for x in range(0, image.width, width)]
    boxes = [(x, y, x + width, y + height if tile else min(y + height, image.height)) for x, y in corners]
    chunks = [packed(plane.crop(box))[1] for plane in (image.split() if planar else [image]) for box in boxes]
    starts = [8 + sum(map(len, chunks[:index])) for index in range(len(chunks))]
    lengths = list(map(len, chunks))
    tags = {tag: value for tag, value in packed(image)[0].items() if tag not in (273, 278, 279)}
    tags |= {322: width, 323: height, 324: starts, 325: lengths} if tile else {273: starts, 278: height, 279: lengths}
    tags[284] = 2 if planar else 1
    tags |= {338: extra} if 338 in tags else {}
    data, entries = b"".join(chunks), b""
    for tag, value in sorted(tags.items()):
        numbers = list(value) if isinstance(value, list | tuple) else [value]
        field = struct.pack(f"<{len(numbers)}H", *numbers)
        if len(field) > 4:
            data, field = data + field, struct.pack("<I", 8 + len(data))
        entries += struct.pack("<HHI4s", tag, 3, len(numbers), field)
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory)


def turned(orientation: int) -> dict[str, Any]:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return {"exif": exif}


def write_files(out: Path, rng: np.random.Generator) -> None:
    rgba = picture(37, 23, rng)
    rgb = rgba.convert("RGB")
    grey, palette, mono = rgb.convert("L"), rgb.quantize(60), rgb.convert("1")
    cmyk = Image.frombytes("CMYK", rgba.size, rgba.tobytes())
    grey16 = Image.fromarray(rng.integers(0, 65536, (23, 37), dtype=np.uint16))
    level, alpha = np.mgrid[:256, :256].astype(np.uint8)
    frames = {"save_all": True, "append_images": [ImageOps.invert(rgb)]}
    files: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        "rgb.png": (rgb, {}),
        "rgba.png": (rgba, {}),
        "grey.png": (grey, {}),
        "grey16.png": (grey16, {}),
        "every-alpha.png": (Image.fromarray(np.dstack([level, alpha])), {}),
        "mono.png": (mono, {}),
        "palette.png": (palette, {}),
        "palette-transparent.png": (palette, {"transparency": 3}),
        "turned.png": (rgb, turned(6)),
        "animated.png": (rgb, frames),
        "png-named.jpg": (rgb, {"format": "PNG"}),
        "444.jpg": (rgb, {"subsampling": 0, "quality": 95}),
        "422.jpg": (rgb, {"subsampling": 1}),
        "420.jpg": (rgb, {"subsampling": 2}),
        "progressive.jpg": (rgb, {"progressive": True}),
        "restarts.jpg": (rgb, {"restart_marker_blocks": 1}),
        "grey.jpg": (grey, {}),
        "cmyk.jpg": (cmyk, {}),
        **{f"turned-{number}.jpg": (rgb, turned(number)) for number in range(2, 9)},
        "lossless.webp": (rgba, {"lossless": True}),
        "lossy.webp": (rgb, {}),
        "lossy-alpha.webp": (rgba, {}),
        "turned.webp": (rgb, {"lossless": True, **turned(8)}),
        "palette.gif": (palette, {}),
        "transparent.gif": (palette, {"transparency": 3}),
        "animated.gif": (rgb, frames),
        "xmp-turned.jpg": (rgb, {"xmp": b'<rdf:Description tiff:Orientation="6"/>'}),
        "big.tiff": (rgb, {"big_tiff": True}),
        "rgb.bmp": (rgb, {}),
        "palette.bmp": (palette, {}),
        "mono.bmp": (mono, {}),
        "rgb.tiff": (rgb, {"compression": "tiff_lzw"}),
        "rgba.tiff": (rgba, {"compression": "tiff_adobe_deflate"}),
        "grey.tiff": (grey, {"compression": "packbits"}),
        "grey-alpha.tiff": (rgba.convert("LA"), {}),
        "grey16.tiff": (grey16, {}),
        "palette.tiff": (palette, {"compression": "tiff_lzw"}),
        "fax.tiff": (mono, {"compression": "group4"}),
        "cmyk.tiff": (cmyk, {}),
        "turned.tiff": (rgb, turned(3)),
    }
    for name, (image, options) in files.items():
        image.save(out / name, **options)
    lzw = {"compression": "tiff_lzw"}
    write_tiled(out / "tiled.tiff", rgb, (16, 16), False, **lzw, tiffinfo={317: 2})
    write_tiled(out / "tiled-planar.tiff", rgb, (32, 16), True)
    write_tiled(out / "tiled-planar-alpha.tiff", rgba, (16, 16), True, **lzw)
    write_tiled(out / "tiled-padded.tiff", rgba, (16, 16), False, extra=0, **lzw)
    write_tiled(out / "tiled-premultiplied.tiff", rgba, (16, 16), False, extra=1, **lzw)
    write_tiled(out / "tiled-palette.tiff", palette, (16, 16), False, compression="packbits")
    write_tiled(out / "tiled-fax.tiff", mono, (16, 16), False, compression="group4")
    write_tiled(out / "tiled-grey16.tiff", grey16, (16, 16), False, compression="tiff_adobe_deflate")
    write_tiled(out / "planar.tiff", rgb, None, True, **lzw, tiffinfo={317: 2})
    write_tiled(out / "planar-cmyk.tiff", cmyk, None, True, **lzw)
    plain, exif = (out / "rgb.png").read_bytes(), turned(6)["exif"].tobytes().removeprefix(b"Exif\0\0")
    (out / "late-exif.png").write_bytes(plain[:-12] + chunk(b"eXIf", exif) + plain[-12:])
    write_png16(out / "rgb16.png", rng.integers(0, 65536, (23, 37, 3)), colour_type=2)
    write_png16(out / "rgba16.png", rng.integers(0, 65536, (23, 37, 4)), colour_type=6)
    picture(3, 330, rng).convert("RGB").save(out / "tall.png")


def decoded(path: Path) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I;16"):
        # Pillow clips 16-bit grey to white. vdiag keeps the high byte, as both do for 16-bit colour.
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return Image.fromarray(convert_to_rgb(image, return_numpy=True))


def described(image: Image.Image) -> dict[str, Any]:
    return {"size": image.size, "sha256": hashlib.sha256(image.tobytes()).hexdigest()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--resizes", type=int, default=6, help="random sizes for each filter")
    parser.add_argument("--photo", action="store_true", help="add a large JPEG, and resize that too")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    write_files(args.out, rng)
    largest = {"rgb.png": 90}
    if args.photo:
        picture(1351, 1013, rng).convert("RGB").save(args.out / "photo.jpg")
        largest["photo.jpg"] = 2100

    names = sorted(path.name for path in args.out.iterdir() if path.suffix != ".json")
    cases = [{"file": name, **described(decoded(args.out / name))} for name in names]
    for resample in range(6):
        sizes = [("tall.png", (7, 100)), ("rgb.png", (37, 9)), ("rgb.png", (1, 1))]
        for name, side in largest.items():
            sizes += [(name, tuple(rng.integers(1, side, 2).tolist())) for _ in range(args.resizes)]
        for name, size in sizes:
            resized = decoded(args.out / name).resize(size, resample)
            cases.append({"file": name, "resample": resample, **described(resized)})
    (args.out / "cases.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main()
