#include "bellows/backends/cpu/native/attention.h"

#include "bellows/ir/random.h"
#include "support.h"

namespace bellows::cpu::native_test {
namespace {

using Extents = std::array<int64_t, 4>;

/// `order` lists the dimensions from the innermost outward. One that it omits has stride 0.
struct Operand {
  Operand(Extents extents, const std::vector<int>& order, std::mt19937& random)
      : values(lay_out(extents, order), 0) {
    randomize(values, random);
    view.data = values.data();
  }
  int64_t lay_out(Extents extents, const std::vector<int>& order) {
    int64_t size = 1;
    for (const int dim : order) {
      view.strides[dim] = size;
      size *= extents[dim];
    }
    return size;
  }
  float& at(int64_t a, int64_t b, int64_t c, int64_t d) const {
    const Extents& strides = view.strides;
    return values[a * strides[0] + b * strides[1] + c / view.group * strides[2] + d * strides[3]];
  }

  Strided4 view;
  Fenced<float> values;
};

struct Case {
  int64_t batch = 2, queries = 0, keys = 0, heads = 2, depth = 8, value_depth = 5;
  bool causal = false;
  float scale = 0.7F;
  float dropout = 0;
  std::vector<int> order = {3, 2, 1, 0};
  std::vector<int> bias_order;
  std::vector<int64_t> query_offsets, key_offsets;
};

/// The result, then the gradients of query, key and value.
template <typename T>
using Outputs = std::array<std::vector<T>, 4>;

struct Instance : Case {
  explicit Instance(const Case& shape) : Case(shape) {
    for (float& value : bias.values) value = random() % 3 == 0 ? -INFINITY : value;
  }

  template <typename T>
  Outputs<T> outputs(T value) const {
    const auto dense = [&](int64_t size) { return std::vector<T>(batch * heads * size, value); };
    return {dense(queries * value_depth), dense(queries * depth), dense(keys * depth),
            dense(keys * value_depth)};
  }

  AttentionProblem problem() const {
    AttentionProblem problem{batch,    queries,    keys, heads, depth,  value_depth, query.view,
                             key.view, value.view, {},   scale, causal, dropout,     kSeed};
    if (!bias_order.empty()) problem.bias = bias.view;
    if (!query_offsets.empty()) {
      problem.query_offsets = query_offsets.data();
      problem.key_offsets = key_offsets.data();
      problem.sequences = std::ssize(query_offsets) - 1;
    }
    return problem;
  }

  Outputs<float> actual() const {
    Outputs<float> out = outputs<float>(NAN);
    attention(problem(), out[0].data());
    attention_backward(problem(), incoming.view, {out[1].data(), out[2].data(), out[3].data()});
    return out;
  }

  /// Adds what query `i` contributes, when it sees the keys from `begin` to `end`.
  void add_query(int64_t b, int64_t h, int64_t i, int64_t begin, int64_t end,
                 Outputs<double>& out) const {
    std::vector<double> weights(keys), gradients(keys), kept(keys);
    double greatest = -INFINITY;
    for (int64_t j = begin; j < end; ++j) {
      for (int64_t d = 0; d < depth; ++d) {
        weights[j] += double{scale} * query.at(b, i, h, d) * key.at(b, j, h, d);
      }
      if (!bias_order.empty()) weights[j] += bias.at(b, h, i, j);
      greatest = std::max(greatest, weights[j]);
    }
    if (greatest == -INFINITY) return;
    double sum = 0;
    for (int64_t j = begin; j < end; ++j) sum += weights[j] = std::exp(weights[j] - greatest);
    double mean = 0;
    for (int64_t j = begin; j < end; ++j) {
      weights[j] /= sum;
      const bool keep = uniform(kSeed, ((b * heads + h) * queries + i) * keys + j) >= dropout;
      kept[j] = keep ? 1 / (1.0 - dropout) : 0;
      for (int64_t e = 0; e < value_depth; ++e) {
        gradients[j] += kept[j] * incoming.at(b, i, h, e) * value.at(b, j, h, e);
      }
      mean += weights[j] * gradients[j];
    }
    const int64_t query_row = (b * queries + i) * heads + h;
    for (int64_t j = begin; j < end; ++j) {
      const int64_t key_row = (b * keys + j) * heads + h;
      for (int64_t e = 0; e < value_depth; ++e) {
        out[0][query_row * value_depth + e] += weights[j] * kept[j] * value.at(b, j, h, e);
        out[3][key_row * value_depth + e] += weights[j] * kept[j] * incoming.at(b, i, h, e);
      }
      const double score_gradient = scale * weights[j] * (gradients[j] - mean);
      for (int64_t d = 0; d < depth; ++d) {
        out[1][query_row * depth + d] += score_gradient * key.at(b, j, h, d);
        out[2][key_row * depth + d] += score_gradient * query.at(b, i, h, d);
      }
    }
  }

  Outputs<double> expected() const {
    Outputs<double> out = outputs(0.0);
    const auto q = query_offsets.empty() ? std::vector<int64_t>{0, queries} : query_offsets;
    const auto k = key_offsets.empty() ? std::vector<int64_t>{0, keys} : key_offsets;
    for (int64_t head = 0; head < batch * heads; ++head) {
      for (size_t s = 0; s + 1 < q.size(); ++s) {
        for (int64_t i = q[s]; i < q[s + 1]; ++i) {
          const int64_t end = causal ? std::min(k[s + 1], k[s] + i - q[s] + 1) : k[s + 1];
          add_query(head / heads, head % heads, i, k[s], end, out);
        }
      }
    }
    return out;
  }

  static constexpr int64_t kSeed = -12345;
  std::mt19937 random{1};
  Operand query{{batch, queries, heads, depth}, order, random};
  Operand key{{batch, keys, heads, depth}, order, random};
  Operand value{{batch, keys, heads, value_depth}, order, random};
  Operand incoming{{batch, queries, heads, value_depth}, order, random};
  Operand bias{{batch, heads, queries, keys}, bias_order, random};
};

void check_instance(const Instance& instance) {
  const Outputs<float> actual = instance.actual();
  const Outputs<double> expected = instance.expected();
  for (int o = 0; o < 4; ++o) {
    for (size_t i = 0; i < actual[o].size(); ++i) {
      ASSERT_PRED3(is_close, actual[o][i], expected[o][i], 1e-5 + 1.3e-6 * std::abs(expected[o][i]))
          << instance.queries << " queries, " << instance.keys << " keys, causal "
          << instance.causal << ", output " << o << ", element " << i;
    }
  }
}

/// Checks the case with and without causality.
void check(Case shape) {
  for (const bool causal : {false, true}) {
    shape.causal = causal;
    check_instance(Instance(shape));
  }
}

using Attention = KernelTest;

TEST_P(Attention, TakesAnyLengths) {
  for (const int64_t queries : {0, 1, 2, 4, 5, 16, 33, 70}) {
    for (const int64_t keys : {0, 1, 3, 16, 37, 131}) check({.queries = queries, .keys = keys});
  }
  check({.batch = 1, .queries = 530, .keys = 530, .heads = 1});
}

TEST_P(Attention, TakesAnyDepths) {
  for (const int64_t queries : {1, 40}) {
    for (const int64_t depth : {0, 1, 32, 150}) {
      for (const int64_t value_depth : {0, 1, 64, 140}) {
        check({1, queries, 21, 2, depth, value_depth, false, 0.2F});
      }
    }
  }
}

TEST_P(Attention, TakesAnyStrides) {
  for (const std::vector<int>& order :
       {std::vector{3, 1, 2, 0}, {1, 3, 2, 0}, {0, 2, 1, 3}, {3, 1}}) {
    check({.queries = 1, .keys = 40, .order = order});
    check({.queries = 70, .keys = 40, .order = order});
  }
}

TEST_P(Attention, AddsBiasThatHidesKeysAndWholeRows) {
  for (const std::vector<int>& order : {std::vector{3, 2, 1, 0}, {2, 3}, {3, 0}, {2}, {1, 2, 3}}) {
    for (const int64_t queries : {1, 3, 75}) {
      check({.queries = queries, .keys = 35, .bias_order = order});
    }
  }
}

TEST_P(Attention, DropsTheWeightsThatTheSeedNames) {
  for (const float rate : {0.3F, 1.0F}) {
    check({.queries = 1, .keys = 20, .dropout = rate});
    check({.queries = 70, .keys = 45, .dropout = rate});
  }
}

TEST_P(Attention, KeepsSequencesApart) {
  Case jagged{.batch = 1,
              .queries = 130,
              .keys = 120,
              .query_offsets = {3, 3, 4, 44, 50, 50, 125},
              .key_offsets = {2, 9, 20, 60, 60, 60, 111}};
  check(jagged);
  jagged.dropout = 0.25F;
  jagged.bias_order = {3, 2, 1};
  check(jagged);
  check({.batch = 1, .queries = 4, .keys = 4, .query_offsets = {2}, .key_offsets = {1}});
}

TEST_P(Attention, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Instance instance({1, 300, 300, 3, 32, 32, true});
  const Outputs<float> alone = instance.actual();
  for (const int count : {2, 7}) {
    const Threads threads(count);
    EXPECT_EQ(instance.actual(), alone);
  }
}

TEST_P(Attention, ComputesEachGradientAlone) {
  const Instance instance({.queries = 70, .keys = 50});
  const Outputs<float> together = instance.actual();
  Outputs<float> out = instance.outputs<float>(NAN);
  attention(instance.problem(), out[0].data());
  attention_backward(instance.problem(), instance.incoming.view, {.query = out[1].data()});
  attention_backward(instance.problem(), instance.incoming.view, {.key = out[2].data()});
  attention_backward(instance.problem(), instance.incoming.view, {.value = out[3].data()});
  EXPECT_EQ(out, together);
}

TEST_P(Attention, SurvivesHugeScoresAndKeepsNanToItsQuery) {
  for (const int64_t queries : {2, 20}) {
    const Instance instance({1, queries, 30, 1, 8, 1, false, 1e20F});
    const Outputs<double> expected = instance.expected();
    instance.query.at(0, 1, 0, 0) = NAN;
    const std::vector<float> result = instance.actual()[0];
    for (int64_t i = 0; i < queries; ++i) {
      EXPECT_PRED3(is_close, result[i], i == 1 ? NAN : expected[0][i], 1e-6) << i;
    }
  }
}

TEST_P(Attention, ReadsNarrowKeysAndValues) {
  for (const int64_t queries : {1, 3, 70}) {
    for (const DType dtype : kNarrowDTypes) {
      SCOPED_TRACE(testing::Message() << queries << " queries, " << name_of(dtype));
      Instance instance({.queries = queries, .keys = 37, .depth = 19, .value_depth = 21});
      fill_with_integers(instance.key.values, instance.random);
      fill_with_integers(instance.value.values, instance.random);
      const Narrowed key(instance.key.values, dtype);
      const Narrowed value(instance.value.values, dtype);
      instance.key.view.data = key.data();
      instance.value.view.data = value.data();
      instance.key.view.dtype = instance.value.view.dtype = dtype;
      check_instance(instance);
    }
  }
}

TEST_P(Attention, LetsNeighbouringHeadsShareKeysAndValues) {
  for (const int64_t queries : {1, 70}) {
    Instance instance({.queries = queries, .keys = 37, .heads = 6});
    instance.key.view.group = 3;
    instance.value.view.group = 2;
    check_instance(instance);
  }
}

TEST_P(Attention, ExponentialIsAccurate) {
  std::vector<float> row(20'000);
  for (size_t i = 0; i < row.size(); ++i) row[i] = -0.00431F * static_cast<float>(i);
  const std::vector<float> scores = row;
  kernels().softmax_row(row.data(), std::ssize(row), 1, nullptr);
  for (size_t i = 0; i < row.size(); ++i) {
    ASSERT_NEAR(row[i] / std::exp(double{scores[i]}), 1, 3e-7) << scores[i];
  }
}

INSTANTIATE_TEST_SUITE_P(Native, Attention, testing::ValuesIn(usable_instruction_sets()));

}  // namespace
}  // namespace bellows::cpu::native_test
