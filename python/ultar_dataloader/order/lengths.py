"""For a plan that names a field of tokens: the pieces of a stream's sources, and their lengths."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ultar_dataloader.order.plans import ByField, Plan
from ultar_dataloader.order.row_values import RowValues
from ultar_dataloader.recipes.pieces import Pieces
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.views.fields import require_fields
from ultar_dataloader.views.pair_fields import fields_of_pair
from ultar_dataloader.views.tokens.pieces import PieceView
from ultar_dataloader.views.tokens.tokens import Tokens
from ultar_dataloader.views.view import SlicedView


def measured(
    by: ByField, recipes: Mapping[Any, Recipe], weights: Any
) -> tuple[Plan, dict[Any, Recipe], Any]:
    """Return the plan, the recipes and the weights, all for pieces in the place of rows."""
    pieces = {name: _pieces(by, recipe) for name, recipe in recipes.items()}
    views = [recipe.view for recipe in pieces.values()]
    lengths = np.concatenate([view.lengths() for view in views])
    if long_count := int((lengths > by.capacity).sum()):
        raise ValueError(
            f"{long_count:,} of the documents are longer than the capacity of {by.capacity}, up to "
            f'{lengths.max():,}; give too_long="split" to keep all their tokens, or "cut"'
        )
    if callable(weights):
        weights = functools.partial(_weigh_pieces, weights)
    elif weights is not None:
        counts = np.concatenate([np.diff(view.firsts) for view in views])
        (values := RowValues("weights", weights)).require_count(len(counts))
        weights = np.repeat(values.array, counts)
    return by.make(lengths, by.capacity), dict(pieces), weights


def _pieces(by: ByField, recipe: Recipe) -> Pieces:
    view = recipe.view
    if isinstance(view, SlicedView):
        raise TypeError("windows all have one length, so give them batch_size= in place of a plan")
    require_fields("the plan", [view], by.fields)
    # All fields of a token pair have an item for each token, so they are cut alike.
    own = list(fields_of_pair(view.base, view.base.shard_of(0))) if view.row_count else []
    fields = [*by.fields, *(x for x in own if x not in by.fields and by.fields[0] in own)]
    return Pieces(PieceView(Tokens(view, fields, by.dtype), by.capacity, by.too_long), recipe)


def _weigh_pieces(weigh: Callable[[Any], Any], view: PieceView) -> Any:
    return view.of_pieces(weigh(view.tokens.source))
