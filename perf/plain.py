"""What a careful user writes for each kind of task: fp32, distinct inputs sorted by length, in batches."""

from collections.abc import Iterator, Sequence

import torch
import transformers

CLASSES = {
    "masked": "AutoModelForMaskedLM",
    "causal": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
    "encoder": "AutoModel",
}
BLANK = "[MASK]"


class Plain:
    """Each loop takes the lines of `knowprobe.prompts`. `most_tokens` is the limit of a reply."""

    def __init__(self, name: str, family: str, device: str, most_tokens: int = 32) -> None:
        self.family, self.device, self.most_tokens = family, device, most_tokens
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model = getattr(transformers, CLASSES[family]).from_pretrained(name, dtype=torch.float32)
        self.model.to(device)
        self.size = 64 if device == "cpu" else 512

    def batches(self, *columns: Sequence[list[int]], side: str = "right") -> Iterator[list]:
        order = sorted(range(len(columns[0])), key=lambda row: [len(column[row]) for column in columns])
        for start in range(0, len(order), self.size):
            parts = ([column[row] for row in order[start : start + self.size]] for column in columns)
            yield [
                self.tokenizer.pad({"input_ids": part}, padding_side=side, return_tensors="pt").to(
                    self.device
                )
                for part in parts
            ]

    def ids(self, texts: Sequence[str], **options) -> list[list[int]]:
        return self.tokenizer(list(texts), **options)["input_ids"]

    def fill(self, lines: list[dict]) -> None:
        prompts, tokenizer = {line["prompt"] for line in lines}, self.tokenizer
        if self.family == "causal":
            texts = {tokenizer.eos_token + prompt.partition(BLANK)[0].rstrip() for prompt in prompts}
        else:
            texts = {prompt.replace(BLANK, tokenizer.mask_token or "<extra_id_0>") for prompt in prompts}
        for (batch,) in self.batches(self.ids(texts)):
            rows = torch.arange(len(batch["input_ids"]))
            if self.family == "masked":
                scores = self.model(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id]
            elif self.family == "causal":
                scores = self.model(**batch).logits[rows, batch["attention_mask"].sum(dim=1) - 1]
            else:
                lead = [
                    self.model.config.decoder_start_token_id,
                    tokenizer.convert_tokens_to_ids("<extra_id_0>"),
                ]
                start = torch.tensor([lead] * len(rows), device=self.device)
                scores = self.model(**batch, decoder_input_ids=start).logits[:, -1]
            scores.log_softmax(dim=1).topk(10).indices.cpu()

    def rank(self, lines: list[dict]) -> None:
        """Scores each option after the text before the blank. A masked model also reads the rest."""
        pairs = [
            (line["prompt"].partition(BLANK)[0].rstrip(), it) for line in lines for it in line["options"]
        ]
        questions = self.ids([question for question, _ in pairs])
        options = self.ids([f" {option}" for _, option in pairs], add_special_tokens=False)
        if self.family == "seq2seq":
            for batch, targets in self.batches(questions, options):
                labels = targets["input_ids"]
                self.model(**batch, labels=labels).logits.log_softmax(dim=2).gather(
                    2, labels[..., None]
                ).cpu()
            return
        mask = self.tokenizer.mask_token_id
        inputs = [question + option for question, option in zip(questions, options, strict=True)]
        if self.family == "masked":  # An input for each of an option's tokens.
            after = [line["prompt"].partition(BLANK)[2] for line in lines for _ in line["options"]]
            rests = self.ids(after, add_special_tokens=False)
            inputs = {
                (*question[:-1], *option[:known], *[mask] * (len(option) - known), *rest, question[-1])
                for question, option, rest in zip(questions, options, rests, strict=True)
                for known in range(len(option))
            }
        for (batch,) in self.batches(list(map(list, inputs))):
            logits = self.model(**batch).logits
            read = logits[batch["input_ids"] == mask] if self.family == "masked" else logits[:, -4:]
            read.log_softmax(dim=-1).amax(dim=-1).cpu()

    def choose(self, lines: list[dict]) -> None:
        """Reads the logits of a seq2seq model's first token, as for options that are letters."""
        self.size = 1 if self.device == "cpu" else 16  # These prompts are long, and differ much in length.
        for (batch,) in self.batches(self.ids([it["prompt"].partition(BLANK)[0] for it in lines])):
            start = torch.full_like(batch["input_ids"][:, :1], self.model.config.decoder_start_token_id)
            self.model(**batch, decoder_input_ids=start).logits.log_softmax(dim=2).amax(dim=2).cpu()

    def write(self, lines: list[dict]) -> None:
        causal, tokenizer = self.family == "causal", self.tokenizer
        if chat := tokenizer.chat_template is not None:
            chats = [it.get("messages") or [{"role": "user", "content": it["prompt"]}] for it in lines]
            inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
        else:
            inputs = self.ids({it["prompt"] for it in lines})
        ends = [tokenizer.eos_token_id, *(tokenizer("\n")["input_ids"] if causal and not chat else ())]
        settings = {"begin_suppress_tokens": ends[1:] or None, "eos_token_id": ends, "do_sample": False}
        settings |= {"max_new_tokens": self.most_tokens, "num_beams": 1}
        for (batch,) in self.batches(inputs, side="left" if causal else "right"):
            tokenizer.batch_decode(
                self.model.generate(**batch, **settings, pad_token_id=tokenizer.pad_token_id)
            )

    def encode(self, lines: list[dict]) -> None:
        """The states alone, without fitting or applying any head."""
        examples = [it for line in lines for option in line.get("support", ()) for it in option]
        body = self.model.get_encoder() if self.family == "seq2seq" else self.model.base_model
        for (batch,) in self.batches(self.ids({it["prompt"] for it in (*lines, *examples)}, truncation=True)):
            body(**batch)[0].mean(dim=1).cpu()
