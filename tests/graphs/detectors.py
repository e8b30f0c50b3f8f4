"""Small detectors whose heads decode boxes in the published ways, and heads that only look a little like them."""

import torch
from torch import nn
from torchvision.ops import nms

CLASSES = 3
STRIDES = (8, 16, 32)


def grid_of(x):
    height, width = x.shape[-2:]
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack((columns, rows), -1).float()


class Detector(nn.Module):
    """Three levels, each with a head convolution for every width in `head_channels`; `tail` takes their outputs."""

    def __init__(self, tail, *head_channels):
        super().__init__()
        self.tail = tail
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv2d(*sizes, stride, stride), nn.SiLU())
            for *sizes, stride in ((3, 8, 8), (8, 8, 2), (8, 8, 2))
        )
        self.heads = nn.ModuleList(nn.ModuleList(nn.Conv2d(8, n, 1) for n in head_channels) for _ in STRIDES)

    def forward(self, x):
        maps = []
        for level, heads in zip(self.levels, self.heads, strict=True):
            x = level(x)
            maps.append([head(x) for head in heads])
        return self.tail(maps)


def by_anchor(x):
    return x.view(1, 3, -1, *x.shape[2:]).permute(0, 1, 3, 4, 2)


def by_position(maps, index, values):
    return torch.cat([heads[index].permute(0, 2, 3, 1).reshape(1, -1, values) for heads in maps], 1)


def yolov5(maps):
    rows = []
    for (x,), stride in zip(maps, STRIDES, strict=True):
        centre, size, scores = by_anchor(x).sigmoid().split((2, 2, CLASSES + 1), 4)
        anchors = torch.arange(1.0, 7).view(1, 3, 1, 1, 2)
        boxes = (centre * 2 + (grid_of(x) - 0.5)) * stride, (size * 2) ** 2 * anchors
        rows.append(torch.cat((*boxes, scores), 4).view(1, -1, CLASSES + 5))
    return torch.cat(rows, 1)


def yolov5_with_raw_maps(maps):
    return yolov5(maps), *(by_anchor(x) for (x,) in maps)


def yolov5_with_nms(maps):
    rows = yolov5(maps)[0]
    boxes = torch.cat((rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2), 1)
    kept = nms(boxes, rows[:, 4], 0.5)
    return boxes[kept], rows[kept, 4]


def yolov8(maps):
    joined = torch.cat([torch.cat(heads, 1).view(1, 64 + CLASSES, -1) for heads in maps], 2)
    bins, scores = joined.split((64, CLASSES), 1)
    shares = bins.view(1, 4, 16, -1).transpose(2, 1).softmax(1)
    before, after = nn.functional.conv2d(shares, torch.arange(16.0).view(1, 16, 1, 1)).view(1, 4, -1).chunk(2, 1)
    anchors = torch.cat([grid_of(heads[0]).view(-1, 2) + 0.5 for heads in maps]).t()[None]
    low, high = anchors - before, anchors + after
    return torch.cat(((low + high) / 2, high - low, scores.sigmoid()), 1)


def yolov8_detections(maps):
    return yolov8([heads[:2] for heads in maps])


def third_heads(maps):
    return torch.cat([heads[2].flatten(2) for heads in maps], 2)


def yolov8_with_masks(maps):
    return torch.cat((yolov8_detections(maps), third_heads(maps)), 1)


def yolov8_with_masks_apart(maps):
    return yolov8_detections(maps), third_heads(maps)


def yolov8_with_key_points(maps):
    points = third_heads(maps).view(1, 5, 3, -1)
    anchors = torch.cat([grid_of(heads[0]).view(-1, 2) for heads in maps]).t()
    decoded = torch.cat((points[:, :, :2] * 2 + anchors, points[:, :, 2:].sigmoid()), 2)
    return torch.cat((yolov8_detections(maps), decoded.view(1, 15, -1)), 1)


def masks_after_nms(maps):
    rows = yolov8_with_masks(maps)[0].t()
    return rows[nms(rows[:, :4], rows[:, 4], 0.5)]


def rotated_boxes_after_nms(maps):
    rows, angles = yolov8_detections(maps)[0].t(), third_heads(maps)[0].t().sigmoid()
    boxes = rows[:, :4] * angles.cos()
    return torch.cat((boxes, rows[:, 4:6], angles), 1)[nms(boxes, rows[:, 4], 0.5)]


def yolox_raw(maps):
    levels = [torch.cat((box, found.sigmoid(), classes.sigmoid()), 1) for box, found, classes in maps]
    return torch.cat([x.flatten(2) for x in levels], 2).permute(0, 2, 1)


def yolox(maps):
    rows = yolox_raw(maps)
    grid = torch.cat([grid_of(heads[0]).view(1, -1, 2) for heads in maps], 1)
    return torch.cat(((rows[..., :2] + grid) * 8, rows[..., 2:4].exp() * 8, rows[..., 4:]), -1)


def ssd_raw(maps):
    return by_position(maps, 0, 4), by_position(maps, 1, CLASSES).softmax(-1)


def ssd(maps):
    offsets, scores = ssd_raw(maps)
    priors = torch.linspace(0.1, 1, offsets.shape[1] * 4).view(-1, 4)
    centres = offsets[..., :2] * 0.1 * priors[:, 2:] + priors[:, :2]
    sizes = (offsets[..., 2:] * 0.2).exp() * priors[:, 2:]
    return torch.cat((centres - sizes / 2, centres + sizes / 2), -1), scores


def ssd_with_segmentation(maps):
    return *ssd(maps), maps[0][2].argmax(1, keepdim=True), maps[1][2].sigmoid(), maps[2][2]


def segmentation(maps):
    scores = sum(nn.functional.interpolate(x, scale_factor=2.0**level) for level, (x,) in enumerate(maps))
    return scores[:, 1:].softmax(1).flatten(2)


def tokens(maps):
    rows = by_position(maps, 0, 8)
    return (rows + torch.linspace(0, 1, rows.numel()).view(rows.shape))[:, :1].softmax(-1)


def keypoints(maps):
    return [(x.permute(0, 2, 3, 1)[..., :2].sigmoid() + grid_of(x)).reshape(1, -1, 2) for (x,) in maps]


DETECTORS = {
    "yolov5": (yolov5, 3 * (CLASSES + 5)),
    "yolov5_with_raw_maps": (yolov5_with_raw_maps, 3 * (CLASSES + 5)),
    "yolov8": (yolov8, 64, CLASSES),
    "yolox": (yolox, 4, 1, CLASSES),
    "ssd": (ssd, 8, 2 * CLASSES),
}
WITH_MORE_THAN_BOXES = {
    "masks": (yolov8_with_masks, 64, CLASSES, 32),
    "masks apart": (yolov8_with_masks_apart, 64, CLASSES, 32),
    "key points": (yolov8_with_key_points, 64, CLASSES, 15),
    "masks after NMS": (masks_after_nms, 64, CLASSES, 32),
    "angles after NMS": (rotated_boxes_after_nms, 64, CLASSES, 1),
}
OTHERS = {
    "yolox_raw": (yolox_raw, 4, 1, CLASSES),
    "ssd_raw": (ssd_raw, 8, 2 * CLASSES),
    "segmentation": (segmentation, CLASSES),
    "tokens": (tokens, 8),
    "keypoints": (keypoints, 4),
}
