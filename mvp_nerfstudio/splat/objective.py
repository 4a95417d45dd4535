"""What refinement asks of a picture: to look like its photo, at that photo's exposure, and to have no holes."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.splat.descent import Planes
from mvp_nerfstudio.splat.exposure import Exposures, FrameNumber
from mvp_nerfstudio.splat.loss import loss_gradient
from mvp_nerfstudio.splat.ssim import Image

# The weights of the absolute error, the root of the squared error and 1 - SSIM, and of a pixel that is not opaque.
# With the root, the balance is the same in a capture that fits to 20 dB and in one that fits to 36.
ABSOLUTE, ROOT, STRUCTURAL, HOLE_WEIGHT = 0.6, 0.45, 0.2, 0.5
# The root is a running mean at this pace.
ROOT_PACE = 0.03
# The share of a frame's exposure that is taken out. With all of it, nothing would tie the splat's brightness to the
# photos', and along a walk it would drift from dark at one end to bright at the other.
MATCHED_SHARE = 0.95


def _missing_detail(image: Image, photo: Image) -> Float[Tensor, "height width"]:
    """How far each pixel's error is from its neighbours'. What they share is brightness, which growth cannot mend."""
    error = (image - photo).sum(0)
    detail = torch.zeros_like(error)
    detail[1:] = error.diff(dim=0).abs_()
    detail[:, 1:] += error.diff(dim=1).abs_()
    return detail


class Objective:
    def __init__(self, capture: Capture, *, match_exposure: bool) -> None:
        self._background, self._root = capture.background, torch.tensor(0.05, device=capture.device)
        self._weights = torch.tensor([ABSOLUTE, 0, STRUCTURAL], device=capture.device)
        self._exposures = Exposures(len(capture), capture.device) if match_exposure else None

    def gradient(
        self, planes: Planes, frame: FrameNumber, photo: Photo, hidden: Float[Tensor, ""], *, with_errors: bool
    ) -> Planes:
        """By the planes, which were drawn down to `hidden`. Each pixel's missing detail takes the place of depth."""
        background, wanted, accumulation = self._background, photo.image, planes[4]
        image, gains = planes[:3], None
        if self._exposures is not None:
            # An object's background is made up, so it has no exposure.
            shown = wanted if background is None else wanted - (1 - accumulation) * background[:, None, None]
            gains = self._exposures.gains(frame, image, shown, photo.mask) ** MATCHED_SHARE
            image = image * gains
        image = image if background is None else image + (1 - accumulation) * background[:, None, None]
        # Where the photo is white, it may have been any brighter.
        image = image.addcmul((1 - image).clamp_max_(0), wanted.floor())
        wanted = wanted if photo.mask is None else torch.where(photo.mask, wanted, image)
        self._root.lerp_(F.mse_loss(image, wanted).sqrt_().clamp_min_(1 / 255), ROOT_PACE)
        self._weights[1] = ROOT / 2 / self._root
        by_color = loss_gradient(image, wanted, self._weights)
        if photo.mask is not None:
            # SSIM's windows reach across a mask's edge.
            by_color *= photo.mask

        # A scene must be opaque everywhere, and an object on its own as opaque as its photo is.
        share, slack = HOLE_WEIGHT / accumulation.numel(), 1.3 * hidden
        if background is None:
            by_accumulation = (accumulation < 1 - slack) * -share
        else:
            excess = accumulation - (1 if photo.alpha is None else photo.alpha / 255)
            by_accumulation = share * excess.sign() * (excess.abs() > slack) * photo.counted
            by_accumulation -= (by_color * background[:, None, None]).sum(0)
        errors = _missing_detail(image, wanted) if with_errors else torch.zeros_like(accumulation)
        return torch.cat([by_color if gains is None else by_color.mul_(gains), errors[None], by_accumulation[None]])
