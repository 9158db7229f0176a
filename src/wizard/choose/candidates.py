"""Every build that could be meant: the catalog's, those at hand, and the one that is installed."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from wizard.catalog import Build, Catalog
from wizard.machine import Target
from wizard.sources import Offer, Stock
from wizard.support.versions import falls_under, public, series

ObstacleKind = Literal["asked", "project", "python", "system", "driver", "card"]
_ORIGINS = ("wheelhouse", "index", "configured", "pypi")


class Obstacle(Struct, frozen=True):
    kind: ObstacleKind
    text: str
    """A clause that follows the build's name: "needs driver 580"."""
    lift: str
    """The smallest change that removes it, as an order: "update the driver"."""
    branch: int | None = None


class Candidate(Struct, frozen=True, kw_only=True):
    version: str
    build: Build
    offer: Offer | None = None
    installed: bool = False
    obstacles: tuple[Obstacle, ...] = ()
    doubts: tuple[str, ...] = ()

    @property
    def variant(self) -> str:
        return self.build.variant

    @property
    def key(self) -> tuple[str, str]:
        return self.version, self.variant

    @property
    def at_hand(self) -> bool:
        return self.installed or self.offer is not None

    @property
    def name(self) -> str:
        return f"PyTorch {self.version} ({self.variant})"

    @property
    def label(self) -> str:
        if not self.build.cuda:
            return f"PyTorch {self.version}, {'CPU only' if self.variant == 'cpu' else self.variant}"
        cudnn = f", cuDNN {series(self.build.cudnn)}" if self.build.cudnn else ""
        return f"PyTorch {self.version}, CUDA {self.build.cuda}{cudnn}"


def by_preference(offer: Offer) -> tuple[int, bool]:
    return _ORIGINS.index(offer.origin), not offer.wheel.is_local


def gather(target: Target, stock: Stock, catalog: Catalog) -> Iterator[Candidate]:
    platform = target.python.platform
    offers: dict[tuple[str, str], Offer] = {}
    for offer in sorted(stock.offers, key=by_preference):
        if offer.wheel.name == "torch" and offer.variant and offer.release.replace(".", "").isdigit():
            offers.setdefault((offer.release, offer.variant), offer)
    torch = target.package("torch")
    installed = [(public(torch.version), torch.variant)] if torch and torch.variant and not torch.damaged else []
    known = [
        (release.version, build.variant)
        for build in catalog.builds
        if build.platform == platform
        for release in catalog.releases
        if falls_under(release.version, build.series)
    ]
    for version, variant in dict.fromkeys([*known, *offers, *installed]):
        yield Candidate(
            version=version,
            build=catalog.build(version, variant, platform) or Build(series(version), variant, platform),
            offer=offers.get((version, variant)),
            installed=(version, variant) in installed,
        )
