"""A toy knowledge-enhanced model: RoBERTa, with an entity's vector added to each token that names it."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer


class RobertaWithEntities(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        stock = AutoModelForMaskedLM.from_pretrained(folder)
        self.roberta, self.head = stock.roberta, stock.lm_head
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.max_length = stock.config.max_position_embeddings - 2
        self.entities = json.loads((folder / "entities.json").read_bytes())  # {"Q90": 0, "Paris": 0, ...}
        self.table = torch.nn.Parameter(torch.load(folder / "entities.pt", weights_only=True))

    def forward(self, input_ids, attention_mask, links):
        embedded = self.roberta.embeddings.word_embeddings(input_ids)
        for row, own in enumerate(links):
            for link in own:
                embedded[row, link.start : link.stop] += self.table[link.entity]
        return self.roberta(inputs_embeds=embedded, attention_mask=attention_mask).last_hidden_state


def load(model: str) -> torch.nn.Module:
    return RobertaWithEntities(Path(model))
