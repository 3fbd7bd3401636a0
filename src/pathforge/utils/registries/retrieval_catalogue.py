"""The retrieval methods that PathForge ships, with their parameters."""

from pathforge.utils.registries.parameters import Parameter
from pathforge.utils.registries.registry import Entry

_SELECT = "pathforge.slide_retrieval.representation_strategies"
_SEARCH = "pathforge.slide_retrieval.search_strategies"
_YOTTIXEL = {"n_clusters": Parameter(9), "perc_selected": Parameter(1.0, 0, 100)}
_SPLICE = {"percentile_threshold": Parameter(30.0, 0, 100)}

REPRESENTATIONS = {
    "prototypes": Entry(
        f"{_SELECT}.prototypes:prototypes",
        "Representation: a typical tile of each kind of tissue",
        parameters={"n_prototypes": Parameter(16, 1, 1024)},
    ),
    "yottixel-features": Entry(
        f"{_SELECT}.yottixel:yottixel",
        "Representation: Yottixel's mosaic, clustered by features",
        parameters=_YOTTIXEL,
    ),
    "yottixel-rgb": Entry(
        f"{_SELECT}.yottixel:yottixel",
        "Representation: Yottixel's mosaic, clustered by colour",
        parameters=_YOTTIXEL,
        descriptor="mean_rgb",
    ),
    "splice-features": Entry(
        f"{_SELECT}.splice:splice",
        "Representation: SPLICE's collage, by features",
        parameters=_SPLICE,
    ),
    "splice-rgb": Entry(
        f"{_SELECT}.splice:splice",
        "Representation: SPLICE's collage, by colour",
        parameters=_SPLICE,
        descriptor="mean_std_rgb",
    ),
    "sdm-features": Entry(
        f"{_SELECT}.sdm:sdm", "Representation: a tile at each distance from the mean"
    ),
    "hshr-features": Entry(
        f"{_SELECT}.hshr:hshr",
        "Representation: the tile nearest each k-means centre",
        parameters={"n_patches": Parameter(25)},
    ),
}
SEARCHES = {
    "rerank": Entry(
        f"{_SEARCH}.rerank:RerankSearch",
        "Search: candidates by a pooled vector, re-ranked by their tiles",
        parameters={"k": Parameter(10), "candidates": Parameter(500)},
    ),
    "yottixel": Entry(
        f"{_SEARCH}.yottixel:YottixelSearch",
        "Search: the median Hamming distance of barcodes",
        parameters={"k": Parameter(10)},
    ),
    "retccl": Entry(
        f"{_SEARCH}.retccl:RetCCLSearch",
        "Search: RetCCL's bags of similar tiles; uses reference labels",
        parameters={
            "k": Parameter(5),
            "cosine_threshold": Parameter(0.7, 0, 1),
            "topk_per_patch": Parameter(5),
        },
        uses_labels=True,
    ),
    "sish": Entry(
        f"{_SEARCH}.sish:SISHSearch",
        "Search: SISH's guided lookup; uses reference labels, and needs its weights",
        parameters={
            "k": Parameter(10),
            "seed_interval_c": Parameter(50, 1, 10_000),
            "seed_fanout_t": Parameter(10, 1, 1000),
            "pre_step": Parameter(375),
            "succ_step": Parameter(375),
            "hamming_thr": Parameter(128, 0),
        },
        descriptor="sish_vqvae_latent",
        uses_labels=True,
    ),
}
METRICS = {
    name: Entry(f"pathforge.core.evaluation.retrieval:{function}", "retrieval, with _at_{k}")
    for name, function in {
        "map": "average_precision",
        "hit": "hit",
        "precision": "precision",
        "ndcg": "ndcg",
        "mmv": "majority_vote",
        "macro_f1": "majority_f1",
    }.items()
}
