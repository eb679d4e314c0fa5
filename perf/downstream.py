"""Fine-tuning beside transformers' Trainer, and generation beside sorted, batched `generate`.

tune:   Open Entity. The Trainer keeps its defaults but for the protocol's batch size, rate, warm-up and
        epochs, and pads each batch to its longest text. Both times include the predictions; knowprobe's also
        includes scoring the development set after each epoch, which the Trainer is spared. With
        --set seeds=3, the last line says whether the two differ by more than their seeds do.
write:  CommonGen, greedy, in fp32.
"""

import json
import multiprocessing
import tempfile
import time
from pathlib import Path

import bench

import knowprobe
from knowprobe.config import RunConfig
from knowprobe.methods.base import training_facts
from knowprobe.planning.plan import data_folder, requested_tasks
from knowprobe.planning.task import Task


def with_trainer(name, device, options, seed, classes, train, test):
    import torch
    import transformers

    from knowprobe.engine.devices import peak_memory

    class Typer(torch.nn.Module):
        """The protocol's head, on the opening marker, so that the scores can be compared."""

        def __init__(self):
            super().__init__()
            self.body = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
            self.dropout = torch.nn.Dropout(0.1)
            self.linear = torch.nn.Linear(self.body.config.hidden_size, len(classes))

        def forward(self, input_ids, attention_mask, marker, labels):
            states = self.body(input_ids=input_ids, attention_mask=attention_mask)[0]
            logits = self.linear(self.dropout(states[range(len(states)), marker]))
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            return {"loss": loss, "logits": logits}

    def examples(facts):
        for fact in facts:
            text, (mention,) = fact.prompts[0], fact.mentions
            marked = f"{text[: mention.start]}@ {text[mention.start : mention.end]} @{text[mention.end :]}"
            encoded = tokenizer(marked, truncation=True, max_length=options["max_length"])
            labels = [float(label in fact.labels) for label in classes]
            yield {**encoded, "marker": encoded.char_to_token(mention.start) or 0, "labels": labels}

    transformers.set_seed(seed)
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), Typer()
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=options["batch"],
            learning_rate=options["lr"][0],
            num_train_epochs=options["epochs"],
            warmup_steps=options["warmup"],
            seed=seed,
            save_strategy="no",
            use_cpu=device == "cpu",
        )
        trainer = transformers.Trainer(
            model, settings, train_dataset=list(examples(train)), processing_class=tokenizer
        )
        trainer.train()
        logits = trainer.predict(list(examples(test))).predictions
    predictions = [[label for label, logit in zip(classes, row, strict=True) if logit > 0] for row in logits]
    return time.perf_counter() - started, peak_memory(torch.device(device)), predictions


def with_generate(name, device, options, family, prompts, batch_size):
    import torch
    import transformers

    from knowprobe.engine.devices import peak_memory

    causal = family == "causal"
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM
    model = auto.from_pretrained(name, dtype=torch.float32).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left" if causal else "right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    started, texts = time.perf_counter(), {}
    order = sorted(prompts, key=lambda prompt: len(tokenizer(prompt)["input_ids"]))
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        inputs = tokenizer(
            [prompt + options["cue"] * causal for prompt in batch], padding=True, return_tensors="pt"
        ).to(device)
        written = model.generate(**inputs, max_new_tokens=options["most_tokens"], do_sample=False)
        replies = tokenizer.batch_decode(
            written[:, inputs["input_ids"].shape[1] * causal :], skip_special_tokens=True
        )
        texts |= dict(zip(batch, replies, strict=True))
    lines = [texts[prompt].partition("\n")[0].strip() for prompt in prompts]
    return time.perf_counter() - started, peak_memory(torch.device(device)), lines


if __name__ == "__main__":
    parser = bench.parser_for(__doc__)
    parser.add_argument("work", choices=["tune", "write"])
    parser.add_argument("--model", help="default: bert-base-uncased, or t5-small")
    parser.add_argument("--limit", type=bench.count, metavar="N", help="only N test items")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--batch-size", type=bench.count, default=128, help="of `generate`")
    arguments = parser.parse_args()
    tuning = arguments.work == "tune"
    name = "open_entity.finetuned" if tuning else "commongen.prompted"
    model = arguments.model or ("google-bert/bert-base-uncased" if tuning else "google-t5/t5-small")
    options = ({"seeds": 1} if tuning else {}) | dict(setting.split("=", 1) for setting in arguments.set)
    shared = {"data_dir": arguments.data_dir, "limit": arguments.limit, "options": options, "quiet": True}
    ((_, protocol),) = requested_tasks(RunConfig(tasks=name, options=options))
    task = Task.of(protocol, protocol.read(data_folder(arguments.data_dir)))

    # Each contender has a fresh process.
    with (
        tempfile.TemporaryDirectory() as scratch,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        ours = pool.apply(
            knowprobe.run,
            (model, name),
            {"output": Path(scratch, "ours"), "device": arguments.device, **shared},
        )
        rows = list({row["item"]: row for row in ours.items(name).to_pylist()}.values())
        given = (model, arguments.device, protocol.options)
        if tuning:
            train = training_facts(task.dataset.train, protocol.options["train_limit"])
            data = task.dataset.classes, train, [task.items[row["item"]] for row in rows]
            trials = [pool.apply(with_trainer, (*given, it, *data)) for it in protocol.method.all_seeds]
        else:
            prompts = [row["prompt"] for row in rows]
            trials = [pool.apply(with_generate, (*given, ours.model.family, prompts, arguments.batch_size))]
        seconds, peaks, predictions = zip(*trials, strict=True)
        files = [Path(scratch, f"{place}.jsonl") for place in range(len(trials))]
        for file, own in zip(files, predictions, strict=True):
            lines = ({"id": row["item"], "prediction": it} for row, it in zip(rows, own, strict=True))
            file.write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
        theirs = knowprobe.score(name, files, "peer", output=Path(scratch, "theirs"), **shared)
        own = ours.task(name)
        change = knowprobe.compare(theirs, ours).tasks[name].metrics[own.main]

    print(f"{name} with {model}: {own.scored:,} items, {own.options or 'default options'}.\n")
    table = []
    for contender, run, took, peak in (
        ("knowprobe", ours, own.seconds, own.peak_memory),
        ("Trainer" if tuning else "generate", theirs, sum(seconds), max(peaks)),
    ):
        score = run.task(name).metrics[own.main]
        times = f"{took:.1f} s", f"{took / own.seconds:.2f}x", bench.gigabytes(peak)
        by_seed = ", ".join(f"{it:.4f}" for it in score.seeds.values())
        table.append([contender, *times, f"{score.value:.4f} ({score.low:.4f} to {score.high:.4f})", by_seed])
    bench.print_table(["contender", "time", "relative", "peak memory", own.main, "by seed"], table)
    if not tuning:
        same = sum(row["prediction"] == text for row, text in zip(rows, predictions[0], strict=True))
        print(f"{same:,} texts are the same.")
    elif change.testable:
        interval = f"{change.low:+.4f} to {change.high:+.4f}"
        print(f"knowprobe minus Trainer is {change.change:+.4f} ({interval}), p = {change.p:.2f}.")
    bench.print_machine(ours)
