"""Losses and distances as layers."""

from __future__ import annotations

from lazy.nn import functional
from lazy.nn.stateless import Stateless


class MSELoss(Stateless, of=functional.mse_loss, inputs=2): ...


class L1Loss(Stateless, of=functional.l1_loss, inputs=2): ...


class HuberLoss(Stateless, of=functional.huber_loss, inputs=2): ...


class SmoothL1Loss(Stateless, of=functional.smooth_l1_loss, inputs=2): ...


class BCELoss(Stateless, of=functional.binary_cross_entropy, inputs=2): ...


class BCEWithLogitsLoss(Stateless, of=functional.binary_cross_entropy_with_logits, inputs=2): ...


class NLLLoss(Stateless, of=functional.nll_loss, inputs=2): ...


class CrossEntropyLoss(Stateless, of=functional.cross_entropy, inputs=2): ...


class FocalLoss(Stateless, of=functional.focal_loss, inputs=2): ...


class KLDivLoss(Stateless, of=functional.kl_div, inputs=2): ...


class HingeEmbeddingLoss(Stateless, of=functional.hinge_embedding_loss, inputs=2): ...


class MultiMarginLoss(Stateless, of=functional.multi_margin_loss, inputs=2): ...


class MarginRankingLoss(Stateless, of=functional.margin_ranking_loss, inputs=3): ...


class CosineEmbeddingLoss(Stateless, of=functional.cosine_embedding_loss, inputs=3): ...


class TripletMarginLoss(Stateless, of=functional.triplet_margin_loss, inputs=3): ...


class CTCLoss(Stateless, of=functional.ctc_loss, inputs=4): ...


class CosineSimilarity(Stateless, of=functional.cosine_similarity, inputs=2): ...


class PairwiseDistance(Stateless, of=functional.pairwise_distance, inputs=2): ...
