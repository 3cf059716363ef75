"""Decoders with the layers of FLUX's and Wan 2.1's autoencoders, and random weights."""

from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    """Twice a norm, a SiLU and a convolution, added to the input."""

    def __init__(self, norm, conv, inputs, outputs):
        super().__init__()
        self.main = nn.Sequential(
            *(norm(inputs), nn.SiLU(), conv(inputs, outputs, 3)),
            *(norm(outputs), nn.SiLU(), conv(outputs, outputs, 3)),
        )
        self.skip = nn.Identity() if inputs == outputs else conv(inputs, outputs, 1)

    def forward(self, x):
        return self.main(x) + self.skip(x)


def _image_conv(inputs, outputs, size):
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


def _group_norm(channels):
    return nn.GroupNorm(32, channels)


def image_decoder():
    """From 16 channels to an image of eight times the size. FLUX also has one attention layer at the smallest size."""
    layers = [_image_conv(16, 512, 3)]
    channels = 512
    for stage, (width, blocks) in enumerate([(512, 5), (512, 3), (256, 3), (128, 3)]):
        if stage > 0:
            layers += [nn.Upsample(scale_factor=2), _image_conv(channels, channels, 3)]
        for _ in range(blocks):
            layers.append(Residual(_group_norm, _image_conv, channels, width))
            channels = width
    return nn.Sequential(*layers, _group_norm(channels), nn.SiLU(), _image_conv(channels, 3, 3))


class CausalConv(nn.Conv3d):
    """A frame depends on no later one."""

    def __init__(self, inputs, outputs, size):
        super().__init__(inputs, outputs, size, padding=(0, size // 2, size // 2))

    def forward(self, x):
        earlier_frames = self.kernel_size[0] - 1
        return super().forward(functional.pad(x, (0, 0, 0, 0, earlier_frames, 0)) if earlier_frames else x)


class ChannelNorm(nn.Module):
    """An RMS norm over the channels."""

    def __init__(self, channels):
        super().__init__()
        self.scale = channels**0.5

    def forward(self, x):
        return functional.normalize(x, dim=1) * self.scale


class VideoUpsampling(nn.Module):
    """Doubles each frame's size and halves its channels, and may double the frames too."""

    def __init__(self, channels, frame_factor):
        super().__init__()
        self.frame_factor = frame_factor
        self.conv = _image_conv(channels, channels // 2, 3)

    def forward(self, video):
        frames = video[0].transpose(0, 1).repeat_interleave(self.frame_factor, dim=0)
        frames = self.conv(functional.interpolate(frames, scale_factor=2))
        return frames.transpose(0, 1)[None].contiguous()


def video_decoder():
    """From one frame of 16 channels to four frames of eight times the size."""
    layers = [CausalConv(16, 384, 3)]
    channels = 384
    for width, blocks, frame_factor in [(384, 5, 2), (384, 3, 2), (192, 3, 1), (96, 3, None)]:
        for _ in range(blocks):
            layers.append(Residual(ChannelNorm, CausalConv, channels, width))
            channels = width
        if frame_factor:
            layers.append(VideoUpsampling(channels, frame_factor))
            channels //= 2
    return nn.Sequential(*layers, ChannelNorm(channels), nn.SiLU(), CausalConv(channels, 3, 3))
