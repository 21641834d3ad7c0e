#!/usr/bin/env python3
"""Write five pages of different modes as TIFF, BigTIFF and PDF, and each as PNG. Usage: documents.py IMAGE FOLDER"""

import sys
from pathlib import Path

from PIL import Image

source, folder = Image.open(sys.argv[1]).convert("RGB"), Path(sys.argv[2])
modes = ["RGB", "1", "P", "L", "CMYK"]
pages = [source.resize((90 + 8 * number, 120)).convert(mode) for number, mode in enumerate(modes)]
for number, page in enumerate(pages, 1):
    page.convert("RGB").save(folder / f"page-{number}.png")
for name, options in [("pages.tiff", {"compression": "tiff_lzw"}), ("big.tiff", {"big_tiff": True})]:
    pages[0].save(folder / name, save_all=True, append_images=pages[1:], **options)
for number, page in enumerate(pages):
    # A page of one bit gets a fax's compression, and the others but the palette's are JPEG.
    options = {} if page.mode == "1" else {"quality": 100, "subsampling": 0}
    page.save(folder / "pages.pdf", append=number > 0, **options)
# Fax machines store the bits of each byte the other way round.
fax, reversed_bits = pages[1], {266: 2}
fax.save(folder / "reversed-fax.tiff", compression="group4", tiffinfo=reversed_bits)
fax.save(
    folder / "reversed-pages.tiff", compression="packbits", tiffinfo=reversed_bits, save_all=True, append_images=[fax]
)
