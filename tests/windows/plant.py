"""Write a small model whose quantized product overflows f16 on any CPU. Usage: PYTHONPATH=tests/gpu plant.py FOLDER"""

import sys
from pathlib import Path

import planted

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
planted.write_text(folder / "text.gguf", "block-sum", planted.SMALL)
planted.write_tower(folder / "tower.gguf", "input", 1, planted.SMALL)
