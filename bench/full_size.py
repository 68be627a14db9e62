"""Well-known models at their real size, with random weights, in the form of `workloads.py`.

    python bench/race.py --workloads bench/full_size.py --engines bellows

Dropout is off, so that the engines' losses can be compared.
"""

import torch
import transformers
from torch import Tensor, nn

CLASSES = 100


def smol_llama() -> nn.Module:
    """A Llama with the sizes of SmolLM's 135 million parameters."""
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config)


class SentenceClassifier(nn.Module):
    """BERT on eight sentences, padded to the longest."""

    kind = "input"

    def __init__(self) -> None:
        super().__init__()
        config = transformers.BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
        self.net = transformers.BertForSequenceClassification(config)

    def batch(self, rng: torch.Generator, step: int) -> tuple[Tensor, ...]:
        lengths = torch.randint(12, 40 + step * 7 % 30, (8, 1), generator=rng)
        is_word = (torch.arange(int(lengths.max())) < lengths).long()
        tokens = torch.randint(30000, is_word.shape, generator=rng) * is_word
        return tokens, is_word, torch.randint(2, (8,), generator=rng)

    def forward(self, tokens: Tensor, is_word: Tensor, labels: Tensor) -> Tensor:
        return self.net(tokens, attention_mask=is_word, labels=labels).loss


class ImageClassifier(nn.Module):
    """A network on four images of ImageNet's size."""

    kind = "static"

    def __init__(self, config: transformers.PretrainedConfig) -> None:
        super().__init__()
        self.net = transformers.AutoModelForImageClassification.from_config(config)

    def batch(self, rng: torch.Generator, step: int) -> tuple[Tensor, ...]:
        images = torch.randn(4, 3, 224, 224, generator=rng)
        return images, torch.randint(CLASSES, (4,), generator=rng)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.net(images, labels=labels).loss


class LanguageModel(nn.Module):
    """Predicts each next token of two texts, whose length changes."""

    kind = "input"

    def __init__(self) -> None:
        super().__init__()
        self.net = smol_llama()

    def batch(self, rng: torch.Generator, step: int) -> tuple[Tensor, ...]:
        shape = (2, 100 + step * 7 % 30)
        return (torch.randint(self.net.config.vocab_size, shape, generator=rng),)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.net(tokens, labels=tokens, use_cache=False).loss


WORKLOADS = {
    "bert_base": SentenceClassifier,
    "resnet50": lambda: ImageClassifier(transformers.ResNetConfig(num_labels=CLASSES)),
    "mobilenet_v2": lambda: ImageClassifier(
        transformers.MobileNetV2Config(num_labels=CLASSES, classifier_dropout_prob=0.0)
    ),
    "llama_135m": LanguageModel,
}
