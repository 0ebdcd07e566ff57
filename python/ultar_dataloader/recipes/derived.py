"""`Derived`: its parent's rows, with the fields that a function has computed for them."""

from ultar_dataloader.recipes.earlier import Earlier
from ultar_dataloader.recipes.edition import Edition
from ultar_dataloader.recipes.join import Terms
from ultar_dataloader.recipes.recipe import Recipe
from ultar_dataloader.views.view import View


class Derived(Recipe):
    """Its view has the side shards as its first part."""

    def _made_at(self, edition: Edition) -> Earlier:
        parent, side = self.parents[0].at(edition.parent), View.of(self.view.parts[0].shard_set)
        # The function must not see deleted samples again, so what it gave is found by their keys.
        terms = Terms(how="left", prefer="right")
        return parent._replace(view=lambda: terms.joined(parent.view(), side)[0])
