"""Equality constraints between the nodes of a tree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stanirt.core.labels import LabelLike


@dataclass(frozen=True)
class Sharing:
    """Constraints that give several nodes the same latent trait or item parameters.

    Pass an instance as the ``sharing`` argument of `IRTree`. The three options are independent:
    nodes that share a trait keep separate item parameters, and vice versa.

    Parameters
    ----------
    traits : dict of {label: list of label}, optional
        Maps the name of a latent trait to the nodes that measure it, such as
        ``{"extreme": ["low", "high"]}``. By default, each node has a separate trait.
    items : dict of {label: list of label}, optional
        Maps the name of a stage to its nodes. A stage is a set of nodes at which an item has the
        same parameters. By default, each node is a separate stage.
    content : list of label, optional
        The content nodes of a model with ``scales=``. Each scale has a separate trait at a
        content node, whereas the traits of the other nodes are common to all scales. The default
        is every node except skip nodes and those whose names start with ``midpoint`` or
        ``extreme``.

    References
    ----------
    De Boeck, P. and Partchev, I. (2012). IRTrees: Tree-based item response models of the GLMM
    family. *Journal of Statistical Software, Code Snippets*, 48(1), 1-28.

    Böckenholt, U. (2012). Modeling multiple response processes in judgment and choice.
    *Psychological Methods*, 17(4), 665-678.

    Examples
    --------
    Use one latent trait for both nodes of a linear tree:

    >>> import stanirt as si
    >>> data = si.datasets.verbal_aggression()
    >>> tree = si.Tree.linear(["no", "perhaps", "yes"])
    >>> sharing = si.Sharing(traits={"aggression": ["node1", "node2"]})
    >>> model = si.IRTree(data, tree, items=data.columns[2:], sharing=sharing)
    """

    traits: Mapping[LabelLike, Sequence[LabelLike]] | None = None
    items: Mapping[LabelLike, Sequence[LabelLike]] | None = None
    content: Sequence[LabelLike] | None = None
