extends: faceboxes
model: {input_size: 640x640}
tensors: {boxes: {name: output}, scores: {name: "361"}}
