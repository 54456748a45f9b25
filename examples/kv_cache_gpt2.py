"""Save GPT-2's KV cache for a long prompt, restart, and answer sooner from the disk tier.

    pip install . torch transformers
    python examples/kv_cache_gpt2.py

It starts an engine twice on one temporary folder. The first computes the whole prompt and saves its
blocks; the second loads them, and must generate the same tokens. With `--dir` it is one such
engine, on a folder that stays. It uses a GPU if there is one.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tenure
import torch
import transformers

BLOCK_TOKENS = 32


def block_keys(tokens: list[int]) -> list[bytes]:
    """One for each whole block. Each covers the key before it, and so the whole prefix."""
    keys = [b""]
    for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS):
        content = keys[-1] + json.dumps(tokens[end - BLOCK_TOKENS : end]).encode()
        keys.append(hashlib.blake2b(content, digest_size=16).digest())
    return keys[1:]


class Engine:
    def __init__(self, name: str, folder: Path) -> None:
        self.device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name).to(self.device).eval()
        config = self.model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)

        # The store's first tier is this tensor: [block][layer][K or V][head][token][width].
        shape = (64, config.num_hidden_layers, 2, heads, BLOCK_TOKENS, width)
        self.blocks = torch.zeros(shape, dtype=self.model.dtype, device=self.device)
        layout = tenure.Layout.contiguous(
            self.blocks, layers=shape[1], part_size=self.blocks[0, 0, 0].nbytes
        )
        self.store = tenure.BlockStore([layout, f'disk(dir="{folder}", size=1GiB)'])
        self.space = tenure.Namespace(name, dtype=self.model.dtype)

    def load(self, keys: list[bytes]) -> Any:
        """A cache that holds the longest stored prefix."""
        keys = keys[: self.store.lookup(self.space, keys)]
        self.store.prefetch(self.space, keys)
        leases = []
        for key in keys:
            lease = self.store.try_lease(self.space, key)
            if lease is None:  # it was damaged, so the model computes from here on
                break
            leases.append(lease)
        cache = transformers.DynamicCache()
        if leases:
            # Paged attention would take the slots as its block table. This model needs a copy.
            joined = torch.cat([self.blocks[lease.slot] for lease in leases], dim=3)
            for layer, (k, v) in enumerate(joined):
                cache.update(k[None], v[None], layer)
        for lease in leases:
            lease.close()
        return cache

    def save(self, keys: list[bytes], cache: Any, first: int) -> None:
        for number in range(first, len(keys)):
            tokens = slice(number * BLOCK_TOKENS, (number + 1) * BLOCK_TOKENS)
            with self.store.draft() as draft:
                for layer, saved in enumerate(cache.layers):
                    self.blocks[draft.slot, layer, 0] = saved.keys[0, :, tokens]
                    self.blocks[draft.slot, layer, 1] = saved.values[0, :, tokens]
                parent = keys[number - 1] if number else None
                self.store.publish(draft, self.space, keys[number], parent=parent).close()
        self.store.flush()

    def next_token(self, tokens: list[int], cache: Any) -> int:
        inputs = torch.tensor([tokens], device=self.device)
        return int(self.model(inputs, past_key_values=cache, logits_to_keep=1).logits.argmax())

    def answer(self, prompt: list[int], count: int) -> dict[str, Any]:
        self.next_token(prompt[:BLOCK_TOKENS], None)  # so that neither engine's time has a warm-up
        start = time.perf_counter()
        keys = block_keys(prompt[:-1])  # the model needs at least one token to work on
        cache = self.load(keys)
        loaded = cache.get_seq_length()
        tokens = [self.next_token(prompt[loaded:], cache)]
        seconds = time.perf_counter() - start
        while len(tokens) < count:
            tokens.append(self.next_token(tokens[-1:], cache))
        self.save(keys, cache, first=loaded // BLOCK_TOKENS)
        return {
            "device": str(self.device),
            "prompt_tokens": len(prompt),
            "loaded_tokens": loaded,
            "disk_hits": self.store.stats()[1]["hits"],
            "seconds_to_first_token": seconds,
            "tokens": tokens,
        }


def run_engine(arguments: argparse.Namespace) -> dict[str, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    goods = ["salt", "timber", "wool", "tea", "copper", "rope", "apples"]
    log = "".join(
        f"On day {day} a ship came in with {day * 37 % 90 + 10} crates of {goods[day % 7]}.\n"
        for day in range(1, 100)
    )
    prompt = tokenizer.encode(log)[: arguments.tokens]
    engine = Engine(arguments.model, arguments.dir)
    with engine.store, torch.no_grad():
        result = engine.answer(prompt, count=20)
    return result | {"text": tokenizer.decode(result["tokens"])}


def describe(result: dict[str, Any]) -> str:
    return (
        f"{result['loaded_tokens']:4} of {result['prompt_tokens']} tokens from the store, first "
        f"token after {1000 * result['seconds_to_first_token']:.0f} ms on {result['device']}: "
        f"{result['text']!r}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Reuse a model's KV cache after a restart.")
    parser.add_argument("--model", default="openai-community/gpt2", help="its name on the hub")
    parser.add_argument("--tokens", type=int, default=1000, help="of the prompt; at most 1000")
    parser.add_argument("--dir", type=Path, help="run one engine, with its disk tier here")
    parser.add_argument("--json", action="store_true", help="print a list with each run's result")
    arguments = parser.parse_args()
    if not 1 <= arguments.tokens <= 1000:
        parser.error("--tokens must be from 1 to 1000")
    if arguments.dir:
        results = [run_engine(arguments)]
    else:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp is often in memory
            command = [sys.executable, __file__, *sys.argv[1:], "--json", "--dir", folder]
            results = [json.loads(subprocess.check_output(command))[0] for _ in range(2)]
    print(json.dumps(results) if arguments.json else "\n".join(map(describe, results)))
    if results[0]["tokens"] != results[-1]["tokens"]:
        sys.exit("The tokens differ.")


if __name__ == "__main__":
    main()
