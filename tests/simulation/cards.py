"""Mail and regions on nodes with several cards, of unequal speeds."""

from .mail import Mail
from .regions import Regions
from .scenario import WITH_CARDS


class _OnCards:
    layouts = WITH_CARDS

    def boot(self, name, providers):
        super().boot(name, providers)
        for carrier in self.world.hosts[name].carriers:
            carrier.rate = self.random.choice([2e8, 1e9, 1e10])


class MailOnCards(_OnCards, Mail):
    pass


class RegionsOnCards(_OnCards, Regions):
    pass
