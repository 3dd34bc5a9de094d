"""A language model of characters, bytes or words: train it, sample from it, and score texts.

>>> from tinyrnn import lm
>>> model = lm.train(text="hello", hidden=16, lr=0.02, steps=60, progress=False)
>>> lm.sample(model, prime="h", length=4, temperature=0)
'hello'

Read in this order: vocabulary, model, training, sampling, evaluation.
"""

from tinyrnn.lm.checkpoints import load
from tinyrnn.lm.evaluation import Evaluation, evaluate, log_probabilities
from tinyrnn.lm.model import LanguageModel, Validation
from tinyrnn.lm.sampling import sample, stream
from tinyrnn.lm.settings import Settings
from tinyrnn.lm.training import train
from tinyrnn.lm.vocabulary import Vocabulary

__all__ = [
    "Evaluation",
    "LanguageModel",
    "Settings",
    "Validation",
    "Vocabulary",
    "evaluate",
    "load",
    "log_probabilities",
    "sample",
    "stream",
    "train",
]
