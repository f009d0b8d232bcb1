// What a sequence keeps for its gated delta nets.
#pragma once

#include <utility>

#include "device.h"

namespace spec {

constexpr int kLargestFilter = 16;

// A layer's sizes. Its "heads" are the queries, then the keys, then the values, each padded to whole strips.
//
//   a layer's state:  matrices [value head][strip][key_size][kStrip]; the last inputs [filter_size - 1][channels]
//   a row's record:   inputs [channels]; those convolved [channels]; decays [value head]
//
// Once a row has run, its record holds the change to the matrix in place of its values.
struct DeltaShape {
  DeltaShape(int key_heads, int value_heads, int key_size, int value_size, int filter_size, bool grouped = false);
  bool operator==(const DeltaShape& other) const;

  int key_head_of(int value_head) const { return grouped ? value_head / (value_heads / key_heads) : value_head % key_heads; }
  int heads() const { return 2 * key_heads + value_heads; }
  int channel(int head) const { return place(head, key_stride, value_stride); }
  int unpadded_channel(int head) const { return place(head, key_size, value_size); }
  int strips() const { return value_stride / kStrip; }
  size_t strip_offset(int value_head, int strip) const {
    return (static_cast<size_t>(value_head) * strips() + strip) * key_size * kStrip;
  }
  size_t history_offset() const { return strip_offset(value_heads, 0); }
  size_t layer_size() const { return history_offset() + static_cast<size_t>(filter_size - 1) * channels; }
  size_t record_size() const { return 2 * channels + round_up(value_heads, kStrip); }

  int key_heads, value_heads, key_size, value_size, filter_size;
  bool grouped;
  int key_stride, value_stride, channels;

 private:
  int place(int head, int key, int value) const {
    return head < 2 * key_heads ? head * key : 2 * key_heads * key + (head - 2 * key_heads) * value;
  }
};

class RecurrentState;
// Each is to be filled with the state after so many rows.
using Snapshots = std::vector<std::pair<int, std::shared_ptr<RecurrentState>>>;

// The committed state, and the records of the rows that are pending.
class RecurrentState {
 public:
  RecurrentState(std::shared_ptr<Device> device, int layers, DeltaShape shape);
  RecurrentState(const RecurrentState&) = delete;

  // Commits a path of pending rows by replaying their records, and forgets them all.
  void keep(const std::vector<int>& path, const Snapshots& snapshots);
  // These two have no pending rows. A blank one is for a snapshot to fill.
  std::shared_ptr<RecurrentState> blank() const;
  std::shared_ptr<RecurrentState> copy() const;

  size_t size() const { return layers * shape.layer_size(); }
  float* layer(int index) const { return reinterpret_cast<float*>(values_.get()) + index * shape.layer_size(); }
  // Keeps the first `kept` records, and makes room for `rows` in all.
  float* records(int layer, int kept, int rows);

  const std::shared_ptr<Device> device;
  const int layers;
  const DeltaShape shape;

 private:
  struct Blank {};
  RecurrentState(Blank, std::shared_ptr<Device> device, int layers, DeltaShape shape);

  struct Pending {
    Buffer<float> records;
    int rows = 0, capacity = 0;
  };
  std::shared_ptr<uint8_t> values_;
  std::vector<Pending> pending_;  // by layer
};

// The order in which rows visit a strip of a matrix. A row needs the matrix as its parent left it.
struct RecurrentWalk {
  static constexpr int kCommitted = -1, kNowhere = -2;  // other places are strips of scratch space
  struct Step {
    int row;     // that reads, or -1
    int update;  // the row whose record is applied first, or -1
    int source, target;
    const RecurrentState* snapshot;  // takes a copy of the target
  };

  // For a pass. Rows that are `certain` change the committed state, and must be a chain of fresh ones.
  RecurrentWalk(std::shared_ptr<RecurrentState> state, std::vector<int> parents, int fresh, bool certain, Snapshots snapshots);

  std::shared_ptr<RecurrentState> state;
  std::vector<int> parents;
  int first_fresh;
  bool certain;
  Snapshots snapshots;
  std::vector<Step> steps;
  int scratch_strips = 0;

 private:
  void plan_tree();
};

// One layer's part of a state, with the records of some rows.
struct RecurrentLayer {
  const RecurrentState& state;
  int index;
  float* records;

  float* inputs(int row) const { return records + row * state.shape.record_size(); }
  float* head(int row, int head) const { return inputs(row) + state.shape.channels + state.shape.channel(head); }
  float* query(int row, int value_head) const { return head(row, state.shape.key_head_of(value_head)); }
  float* key(int row, int value_head) const { return head(row, state.shape.key_heads + state.shape.key_head_of(value_head)); }
  float* value(int row, int value_head) const { return head(row, 2 * state.shape.key_heads + value_head); }
  float& decay(int row, int value_head) const { return inputs(row)[2 * state.shape.channels + value_head]; }
  float* history(const RecurrentState& of, int offset) const {
    return of.layer(index) + state.shape.history_offset() + static_cast<size_t>(offset) * state.shape.channels;
  }

  // Runs one step on one strip. `recalled` is as in DeltaStep.
  void visit(const RecurrentWalk::Step& step, int value_head, int strip, float* scratch, float* recalled) const;
  // Moves one head's last inputs on by these rows, in the state and in the snapshots.
  void advance_history(int head, const std::vector<int>& path, const Snapshots& snapshots) const;
};

}  // namespace spec
