"""Save SmolVLM for Python servers, in F16 and with one small tile for each image.

    plant_for_python.py FOLDER

In FOLDER/tower the last MLP of the tower overflows for some images. In FOLDER/language, `gate * up` of block 11 does
for every prompt. In FOLDER/wrong one weight of block 7 is finite and wrong. FOLDER/healthy has no fault, and
FOLDER/healthy-512 also has a tile that is large enough for the model to see an image.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
COPIED = ["tokenizer.json", "tokenizer_config.json", "chat_template.json"]
LAST_MLP, BLOCKS = "model.vision_model.encoder.layers.11.mlp.fc2", "model.text_model.layers"
GAINS = {
    "healthy": {},
    "healthy-512": {},
    "tower": {f"{LAST_MLP}.weight": 768, f"{LAST_MLP}.bias": 768},
    "language": {f"{BLOCKS}.11.mlp.up_proj.weight": 64, f"{BLOCKS}.11.mlp.down_proj.weight": 1 / 64},
    "wrong": {f"{BLOCKS}.7.self_attn.o_proj.weight": -1},
}


def save(folder: Path, gains: dict[str, float], side: int) -> None:
    names = ["config.json", "preprocessor_config.json", "processor_config.json"]
    config, images, processor = (json.loads(Path(hf_hub_download(MODEL, name)).read_text()) for name in names)
    size = {"longest_edge": side}
    config["torch_dtype"] = "float16"
    config["vision_config"] |= {"image_size": side, "size": size, "max_image_size": size}
    images |= {"do_image_splitting": False, "size": size, "max_image_size": size}
    processor["image_seq_len"] = (side // 64) ** 2

    tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
    table = "model.vision_model.embeddings.position_embedding.weight"
    kept = torch.arange(side // 16) * 512 // side
    tensors[table] = tensors[table].view(32, 32, -1)[kept][:, kept].flatten(0, 1)
    planted = {name: (tensor.float() * gains.get(name, 1)).half() for name, tensor in tensors.items()}

    folder.mkdir(parents=True, exist_ok=True)
    save_file(planted, folder / "model.safetensors", {"format": "pt"})
    for name, settings in zip(names, [config, images, processor], strict=True):
        (folder / name).write_text(json.dumps(settings, indent=2))
    for name in COPIED:
        shutil.copyfile(hf_hub_download(MODEL, name), folder / name)


if __name__ == "__main__":
    for kind, gains in GAINS.items():
        save(Path(sys.argv[1], kind), gains, 512 if kind.endswith("512") else 64)
