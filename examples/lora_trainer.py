"""Fine-tunes a pretrained language model with LoRA, through Transformers' `Trainer` and PEFT.

The script is an ordinary one for those libraries: importing `torch_bellows` is what puts it on the
device. It evaluates on held-out lines, saves checkpoints and the adapter, then loads the adapter
again and lets it continue a line. The default model is downloaded on first use (350 MB).
"""

import argparse
import itertools
import random
from pathlib import Path

import peft
import transformers
from transformers.trainer_utils import get_last_checkpoint

import torch_bellows

WHO = ["The smith", "An apprentice", "The old farrier", "Her brother"]
WHAT = [
    "works the bellows",
    "draws the iron from the fire",
    "quenches the blade in the trough",
    "sweeps the scale away",
    "hangs the tongs on the wall",
]
WHEN = ["at dusk.", "before the coals turn white.", "all through the long afternoon.", "again."]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="a file with one example on each line")
    parser.add_argument("--output", type=Path, default=Path("runs/lora"))
    parser.add_argument("--steps", type=int, default=40, help="in all, with those before --resume")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    parser.add_argument("--device", choices=["bellows", "cpu"], default="bellows")
    options = parser.parse_args()
    if options.steps < 1 or options.batch_size < 1:
        parser.error("--steps and --batch-size must be positive")
    if options.output.exists() and not options.output.is_dir():
        parser.error(f"{options.output} is not a folder")
    has_checkpoint = options.output.is_dir() and get_last_checkpoint(options.output)
    if options.resume and not has_checkpoint:
        parser.error(f"{options.output} has no checkpoint to resume from")
    if has_checkpoint and not options.resume:
        parser.error(f"{options.output} holds a run already: give --resume, or another --output")
    return options


def read_lines(path: Path | None) -> list[str]:
    if path is None:
        return [" ".join(parts) for parts in itertools.product(WHO, WHAT, WHEN)]
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    if len(lines) < 2:
        raise SystemExit(f"{path} needs two lines of text: one to train on, and one to evaluate")
    return lines


def main() -> None:
    options = parse_options()
    lines = read_lines(options.text)
    transformers.set_seed(0)
    random.shuffle(lines)
    held_out = max(len(lines) // 10, 1)

    try:
        base = transformers.AutoModelForCausalLM.from_pretrained(options.model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot load the language model {options.model}: {error}") from None
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    rows = [tokenizer(line, truncation=True, max_length=128) for line in lines]
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
    trainer = transformers.Trainer(
        peft.get_peft_model(base, lora),
        transformers.TrainingArguments(
            options.output,
            use_cpu=options.device == "cpu",
            max_steps=options.steps,
            per_device_train_batch_size=options.batch_size,
            learning_rate=1e-3,
            lr_scheduler_type="constant",
            logging_steps=10,
            save_steps=20,
            save_total_limit=2,
            report_to=[],
        ),
        # Each batch is as long as its longest line, so the sizes differ from step to step.
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=rows[held_out:],
        eval_dataset=rows[:held_out],
    )

    # A checkpoint is loaded only by `train`, so this is the loss of the pretrained model.
    untrained = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=options.resume)
    trained = trainer.evaluate()["eval_loss"]
    adapter = options.output / "adapter"
    trainer.save_model(adapter)
    print(f"Held-out loss: {untrained:.4f} before training, {trained:.4f} after")
    print(f"Trained on {trainer.args.device}: {torch_bellows.counters()}")

    base = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, device_map=options.device
    )
    model = peft.PeftModel.from_pretrained(base, adapter).merge_and_unload()
    prompt = tokenizer(" ".join(lines[0].split()[:2]), return_tensors="pt").to(model.device)
    tokens = model.generate(**prompt, max_new_tokens=12, pad_token_id=tokenizer.pad_token_id)
    print(f"With the adapter in {adapter}: {tokenizer.decode(tokens[0], skip_special_tokens=True)}")


if __name__ == "__main__":
    main()
