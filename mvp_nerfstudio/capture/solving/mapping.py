"""Structure from motion, by COLMAP: a quick try, and slower ones only if that leaves pictures out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
import torch

from mvp_nerfstudio.capture.solving import pairs
from mvp_nerfstudio.capture.solving.pairs import Pair
from mvp_nerfstudio.capture.solving.shots import Shot
from mvp_nerfstudio.capture.solving.soundness import Matches, left_by_a_turn, rigid_part
from mvp_nerfstudio.report import console, progress


@dataclass(frozen=True)
class Effort:
    side: int
    """The most pixels on the long side of the finest picture that features are sought in."""
    features: int
    contrast: float
    """The faintest feature, as SIFT's peak threshold."""
    steps: tuple[int, ...]
    """Each picture is matched with those that come so many places later,"""
    alike: int
    """and with this many more that look like it."""
    tracks: int
    """How many of each picture's longest tracks are solved for at first."""


QUICK = Effort(side=1280, features=2000, contrast=0.004, steps=(1, 2, 4), alike=3, tracks=200)
THOROUGH = Effort(side=2048, features=6000, contrast=0.002, steps=(1, 2, 3, 4, 6), alike=4, tracks=2000)
# A picture that is left out is matched with this many more.
SECOND_CHANCES = 12
# A phone's main camera, in the picture's long side. It is only where the search starts.
USUAL_FOCAL = 0.85
MODEL = "SIMPLE_RADIAL"
# So many pictures calibrate their camera better than its EXIF data does, which cropping or resizing may have falsified.
SELF_CALIBRATING = 10
# A principal point is believed within this share of the long side from the middle.
MAX_CENTRE_SHIFT = 0.03
# Fewer matches than this are no evidence for or against anything.
MIN_MATCHES = 30
PICTURES_AT_ONCE, PAIRS_AT_ONCE, PAIRS_LOOKED_AT = 16, 250, 60


@dataclass(frozen=True)
class Solution:
    model: pycolmap.Reconstruction
    posed: set[int]
    """The pictures whose poses can be trusted. COLMAP's id of each is one more."""

    @staticmethod
    def best_of(models: Sequence[pycolmap.Reconstruction], matches: Sequence[Matches] = ()) -> "Solution":
        found = (Solution(model, {id_ - 1 for id_ in rigid_part(model, matches)}) for model in models)
        return max(found, key=len, default=Solution(pycolmap.Reconstruction(), set()))

    def __len__(self) -> int:
        return len(self.posed)

    def trusted_model(self) -> pycolmap.Reconstruction:
        model = pycolmap.Reconstruction(self.model)
        for id_ in set(model.reg_image_ids()) - {picture + 1 for picture in self.posed}:
            model.deregister_frame(model.images[id_].frame_id)
        return model


class Mapper:
    """One set of features and their matches, in a database in `scratch`."""

    def __init__(self, shots: Sequence[Shot], capture: Path, scratch: Path, effort: Effort) -> None:
        self._shots, self._images, self._masks = shots, capture / "images", capture / "masks"
        self._scratch, self._database, self._effort = scratch, scratch / "database.db", effort
        self._threads, self._matched = torch.get_num_threads(), set[Pair]()
        scratch.mkdir()
        self._enter_pictures()
        self._find_features()
        with pycolmap.Database.open(self._database) as database:
            descriptors = [torch.tensor(database.read_descriptors(id_ + 1).data) for id_ in range(len(shots))]
        self.feature_counts = [len(each) for each in descriptors]
        self._descriptors = descriptors

    def _enter_pictures(self) -> None:
        """To COLMAP each camera is a rig of one, and each picture a frame of that rig."""
        cameras: dict[object, pycolmap.Camera] = {}
        counts = Counter((shot.lens, shot.size) for shot in self._shots)
        with pycolmap.Database.open(self._database) as database:
            for id_, shot in enumerate(self._shots, start=1):
                if (key := (shot.lens, shot.size)) not in cameras:
                    focal = shot.focal or USUAL_FOCAL * max(shot.size)
                    camera = pycolmap.Camera.create_from_model_name(len(cameras) + 1, MODEL, focal, *shot.size)
                    camera.has_prior_focal_length = shot.focal is not None and counts[key] < SELF_CALIBRATING
                    cameras[key] = camera
                    rig = pycolmap.Rig(rig_id=camera.camera_id)
                    rig.add_ref_sensor(camera.sensor_id)
                    database.write_camera(camera, use_camera_id=True)
                    database.write_rig(rig, use_rig_id=True)
                image = pycolmap.Image(name=shot.name, camera_id=cameras[key].camera_id, image_id=id_)
                frame = pycolmap.Frame(frame_id=id_, rig_id=image.camera_id)
                frame.add_data_id(image.data_id)
                database.write_image(image, use_image_id=True)
                database.write_frame(frame, use_frame_id=True)

    def _find_features(self) -> None:
        effort, batches = self._effort, defaultdict[tuple[int, bool, bool], list[str]](list)
        for number, shot in enumerate(self._shots):
            # Small pictures are doubled in size first.
            doubled = max(shot.size) < 0.7 * effort.side
            batches[number // max(PICTURES_AT_ONCE, 4 * self._threads), doubled, shot.masked].append(shot.name)
        for (_, doubled, masked), names in progress(batches.items(), "Finding features", len(batches)):
            sift = {"max_num_features": effort.features, "first_octave": -doubled, "peak_threshold": effort.contrast}
            side = effort.side // (2 if doubled else 1)
            pycolmap.extract_features(
                self._database,
                self._images,
                names,
                reader_options={"mask_path": self._masks} if masked else {},
                extraction_options={"max_image_size": side, "num_threads": self._threads, "sift": sift},
                device=pycolmap.Device.cpu,
            )

    def _match(self, wanted: set[Pair]) -> None:
        new, listed = sorted(wanted - self._matched), self._scratch / "pairs.txt"
        self._matched |= wanted
        starts = range(0, len(new), PAIRS_AT_ONCE)
        for start in progress(starts, "Matching", len(starts)):
            names = ((self._shots[a].name, self._shots[b].name) for a, b in new[start : start + PAIRS_AT_ONCE])
            listed.write_text("".join(f"{first} {second}\n" for first, second in names))
            pycolmap.match_image_pairs(
                self._database,
                {"num_threads": self._threads},
                {"match_list_path": listed},
                # Wrong pairs are the ones that take long, and a right one needs few trials.
                {"ransac": {"max_num_trials": 1000, "random_seed": 0}},
                device=pycolmap.Device.cpu,
            )

    def match_likely_pairs(self) -> None:
        self._alike, count = pairs.likeness(self._descriptors), len(self._shots)
        near = pairs.in_sequence(count, self._effort.steps) | pairs.spanning(self._alike)
        self._match(near | pairs.most_alike(self._alike, range(count), self._effort.alike, near))

    def _verified(self) -> list[Matches]:
        with pycolmap.Database.open(self._database) as database:
            places = {id_: database.read_keypoints(id_)[:, :2] for id_ in range(1, len(self._shots) + 1)}
            found = []
            for pair, geometry in zip(*database.read_two_view_geometries(), strict=True):
                if len(features := geometry.inlier_matches) >= MIN_MATCHES:
                    first, second = ids = pycolmap.pair_id_to_image_pair(pair)
                    found.append(
                        Matches(ids, np.stack([places[first][features[:, 0]], places[second][features[:, 1]]]))
                    )
        return found

    def parallax(self) -> float | None:
        """What a turn leaves unexplained in the pairs that moved most, in the long side. None if no pair matches."""
        verified, found = self._verified(), []
        for pair in verified[:: 1 + len(verified) // PAIRS_LOOKED_AT]:
            sizes = torch.tensor([[self._shots[id_ - 1].size] for id_ in pair.ids])
            found.append(left_by_a_turn(*(torch.from_numpy(pair.pixels) - sizes / 2) / sizes.amax(2, keepdim=True)))
        return float(np.quantile(found, 0.8)) if found else None

    def all_at_once(self) -> Solution:
        console.print("Solving the poses")
        pycolmap.calibrate_view_graph(self._database, {"random_seed": 0})
        options = pycolmap.GlobalPipelineOptions(num_threads=self._threads, random_seed=0)
        options.mapper.track_required_tracks_per_view = self._effort.tracks
        # Things that look alike give wrong pairs. Those may be many, but each has few matches.
        options.mapper.rotation_averaging.reweighting = pycolmap.RotationAveragingReweighting.INLIER_MATCH_COUNT
        options.mapper.ba_num_iterations = 2
        options.mapper.bundle_adjustment.ceres.solver_options.max_num_iterations = 30
        options.mapper.bundle_adjustment.ceres.solver_options.function_tolerance = 1e-4
        models = pycolmap.global_mapping(self._database, self._images, self._scratch / "global", options)
        return Solution.best_of(list(models.values()), self._verified())

    def one_by_one(self, start: Solution | None = None) -> Solution:
        """Slower, but a weak link does not spoil the rest. With a `start`, the pictures that it lacks are added."""
        options = pycolmap.IncrementalPipelineOptions(num_threads=self._threads, random_seed=0, extract_colors=False)
        options.min_model_size, options.max_num_models = 3, 5
        options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
        options.ba_global_max_refinements, options.ba_global_max_num_iterations = 2, 20
        options.ba_local_max_num_iterations, options.mapper.abs_pose_min_num_inliers = 10, 15
        # By default it does not start from a walk straight ahead.
        options.mapper.init_max_forward_motion, options.mapper.init_min_tri_angle = 1.0, 8.0
        given: Path | str = ""
        if start:
            missing = set(range(len(self._shots))) - start.posed
            beside = {pair for pair in pairs.in_sequence(len(self._shots), THOROUGH.steps) if missing & set(pair)}
            self._match(beside | pairs.most_alike(self._alike, missing, SECOND_CHANCES, self._matched | beside))
            (given := self._scratch / "start").mkdir()
            start.trusted_model().write(given)
            options.multiple_models = False
        console.print("Solving the poses one by one")
        models = pycolmap.incremental_mapping(
            self._database, self._images, self._scratch / "incremental", options, given
        )
        return Solution.best_of(list(models.values()), self._verified())


def calibrated(solution: Solution) -> pycolmap.Reconstruction:
    """With the principal points solved too, where there are pictures enough and the answer is plausible."""
    model = solution.trusted_model()
    if len(solution) < SELF_CALIBRATING * model.num_cameras():
        return model
    freed, options = pycolmap.Reconstruction(model), pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_principal_point = True
    options.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1
    options.ceres.solver_options.num_threads = torch.get_num_threads()
    options.ceres.solver_options.max_num_iterations, options.ceres.solver_options.function_tolerance = 15, 1e-4
    images = pycolmap.BundleAdjustmentConfig()
    for id_ in freed.reg_image_ids():
        images.add_image(id_)
    images.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, images, freed).solve()
    shifts = (
        np.hypot(camera.principal_point_x - camera.width / 2, camera.principal_point_y - camera.height / 2)
        / max(camera.width, camera.height)
        for camera in freed.cameras.values()
    )
    return freed if max(shifts) < MAX_CENTRE_SHIFT else model
