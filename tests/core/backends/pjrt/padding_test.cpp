#include <cmath>
#include <functional>

#include "bellows/backends/cpu/backend.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/recording/selections.h"
#include "support.h"

namespace bellows {
namespace {

using Values = std::vector<Value>;
using Graph = std::function<Values(int64_t)>;

class PjrtPadding : public PjrtTest {
 protected:
  using Results = std::vector<std::vector<double>>;

  void expect_same_as_cpu(const Graph& graph,
                          const std::vector<int64_t>& sizes = {5, 9, 0, 1, 14}) {
    expect_results(graph, sizes,
                   run_all(cpu::make_backend(kOptions, nullptr, nullptr), graph, sizes));
  }

  // The CPU back end has no convolutions without PyTorch.
  void expect_same_as_unpadded(const Graph& graph, const std::vector<int64_t>& sizes) {
    Results expected;
    for (const int64_t size : sizes) {
      const Results results = run_all(pjrt(), graph, {size});
      expected.insert(expected.end(), results.begin(), results.end());
    }
    expect_results(graph, sizes, expected);
  }

  // The first size is compiled exactly, and the rest are padded.
  void expect_results(const Graph& graph, const std::vector<int64_t>& sizes,
                      const Results& expected) {
    const Results actual = run_all(pjrt(), graph, sizes);
    for (size_t i = 0; i < expected.size(); ++i) {
      const size_t per_size = expected.size() / sizes.size();
      SCOPED_TRACE(text("size ", sizes[i / per_size], ", result ", i % per_size));
      ASSERT_EQ(actual[i].size(), expected[i].size());
      for (size_t j = 0; j < expected[i].size(); ++j) {
        const double want = expected[i][j];
        if (actual[i][j] == want || (std::isnan(want) && std::isnan(actual[i][j]))) continue;
        ASSERT_NEAR(actual[i][j], want, 1e-4 * (1 + std::abs(want))) << "element " << j;
      }
    }
  }

  Values attention_and_gradients(Values operands, AttentionAttrs attrs) {
    Shape shape = operands[kQuery].shape();
    shape.back() = operands[kValue].size(3);
    Values results{make_node(Prim::Attention, DType::F32, shape, operands, attrs)};
    operands.push_back(floats(shape));
    for (const Value& gradient :
         make_results(Prim::AttentionGradient, DType::F32, operands, attrs)) {
      results.push_back(gradient);
    }
    return results;
  }

  Values convolutions(const Shape& input, const Shape& weight, int groups, int stride, int padding,
                      int dilation) {
    const int spatial = count_of(input) - 2;
    const ConvolutionAttrs attrs{groups, Dims(spatial, stride), Dims(spatial, padding),
                                 Dims(spatial, dilation)};
    Shape result = input;
    result.back() = weight[0];
    for (int i = 1; i <= spatial; ++i) {
      result[i] = floor_div(input[i] + 2 * padding - (weight[i] - 1) * dilation - 1, stride) + 1;
    }
    const Value x = floats(input);
    const Value w = floats(weight);
    const Value g = floats(result);
    return {make_node(Prim::Convolution, DType::F32, result, {x, w}, attrs),
            make_node(Prim::ConvolutionInputGradient, DType::F32, input, {g, w}, attrs),
            make_node(Prim::ConvolutionWeightGradient, DType::F32, weight, {g, x}, attrs)};
  }

 private:
  Results run_all(std::shared_ptr<Backend> backend, const Graph& graph,
                  const std::vector<int64_t>& sizes) {
    const Runtime own(kOptions, std::move(backend));
    Results results;
    for (const int64_t size : sizes) {
      random_.seed(size);
      const Values values = graph(size);
      compute(values, "a test");
      for (const Value& value : values) results.push_back(read(value));
    }

    return results;
  }
};

TEST_F(PjrtPadding, FloatFunctions) {
  expect_same_as_cpu(
      [&](int64_t) {
        const Value x =
            listed(DType::F32, {-2.5, -1, -0.3, -0.0, 0, 0.5, 1.5, 7, INFINITY, -INFINITY, NAN});
        const Value y = reverse(x, 0);
        return Values{-x,         abs(x),        sqrt(x),       floor(x), ceil(x),   round(x),
                      trunc(x),   exp(x),        expm1(x),      log(x),   log1p(x),  sin(x),
                      cos(x),     tan(x),        tanh(x),       erf(x),   pow(x, y), atan2(x, y),
                      fmod(x, y), maximum(x, y), minimum(x, y), x / y,    x < y,     x <= y,
                      eq(x, y),   ne(x, x)};
      },
      {1});
}

TEST_F(PjrtPadding, IntegerFunctions) {
  expect_same_as_cpu(
      [&](int64_t) {
        Values results;
        for (const DType dtype : {DType::U8, DType::I8, DType::I32, DType::I64}) {
          const Value x = cast(listed(DType::I64, {-128, -7, -1, 1, 3, 7, 8, 70, 127}), dtype);
          const Value y = reverse(x, 0);
          results.insert(results.end(),
                         {-x, abs(x), ~x, x * y, x / y, x % y, x ^ y, x < y, maximum(x, y),
                          shift_left(x, y), shift_right(x, y), shift_right_logical(x, y)});
        }
        return results;
      },
      {1});
}

TEST_F(PjrtPadding, CastsAndParametersOfEveryType) {
  expect_same_as_cpu([&](int64_t n) {
    Values results;
    for (const DType dtype : kAllDTypes) {
      const Value x = cast(floats({n}) * 40, dtype);
      const Value scalar = parameter(to_bits(-3 - n, dtype), dtype);
      results.insert(results.end(), {x, cast(x, DType::F32), select(first_of(n, 2), scalar, x)});
    }
    return results;
  });
}

TEST_F(PjrtPadding, ReshapesThatMergeAndSplit) {
  expect_same_as_cpu(
      [&](int64_t n) {
        return Values{reshape(floats({n, 3}), {3 * n}) + 1, reshape(floats({3, n}), {3 * n}) + 1,
                      reshape(floats({2, n, 3, n + 1}), {2, 3 * n * (n + 1)}) + 1,
                      reshape(floats({6 * n, 2}), {2, n, 3, 2}) + 1,
                      reshape(floats({n * (n + 2)}), {n + 2, 1, n}) + 1};
      },
      {5, 9, 2, 14});
}

TEST_F(PjrtPadding, SlicesAndUpdates) {
  expect_same_as_cpu([&](int64_t n) {
    const Value x = floats({3, 2 * n + 4});
    return Values{slice(x, 1, n, n + 3) + 1,
                  slice(x, 1, 1, n + 2, 2) + 1,
                  slice(x, 1, 2 * n, 3) + 1,
                  reverse(x, 1) + 1,
                  update_slice(x, floats({3, n + 2}), 1, n + 1),
                  update_slice(x, floats({3, 2}), 1, n),
                  update_slice(x, floats({3, n + 2}), 1, 1, 2),
                  concat({floats({3, 2}), x, floats({3, n + 1}), floats({3, 2})}, 1),
                  concat({x, x * 2}, 0)};
  });
}

TEST_F(PjrtPadding, ReductionsScansAndProducts) {
  expect_same_as_cpu([&](int64_t n) {
    const Value x = floats({n + 2, 3, n});
    Values results{matmul(x, floats({n + 2, n, 4})), matmul(floats({n, 3}), floats({3, n})),
                   reduce(x > 0, Combiner::Min, {2}), reduce(x > 2, Combiner::Max, {0})};
    for (const Combiner combiner :
         {Combiner::Sum, Combiner::Product, Combiner::Max, Combiner::Min}) {
      results.insert(results.end(),
                     {reduce(x, combiner, {0, 2}), reduce(x, combiner, {1}), scan(x, combiner, 2)});
    }
    return results;
  });
}

TEST_F(PjrtPadding, SortsAreStableAndPutNanLast) {
  expect_same_as_cpu([&](int64_t n) {
    const double special[] = {NAN, 0.0, INFINITY, -0.0, -NAN, 1, -INFINITY, 1};
    const Value x = generated(DType::F32, {2, n + 3}, [&](int64_t i) { return special[i % 8]; });
    const Value greatest = constant_bits(highest_bits(DType::I64), DType::I64);
    const Value k = select(integers({n + 3}, 2) < 1, greatest, integers({n + 3}, 3));
    return Values{arg_sort(x, false, n + 3), arg_sort(x, true, n + 3),
                  arg_sort(x, true, 2),      arg_sort(cast(x, DType::F64), false, n + 3),
                  arg_sort(k, false, n + 3), arg_sort(~k, true, n + 3)};
  });
}

TEST_F(PjrtPadding, Gathers) {
  expect_same_as_cpu([&](int64_t n) {
    const Value x = floats({n + 2, n + 3});
    const Value rows = integers({n}, n + 2);
    return Values{gather(x, {-1, 1}, {broadcast_in_dims(rows, {n, n + 3}, {0})}, {n, n + 3}),
                  gather(x, {1, -1}, {broadcast_in_dims(rows, {n, n + 1, 2}, {0})}, {n, n + 1, 2}),
                  gather(x, {0, -1}, {integers({n + 1, 4}, n + 3)}, {n + 1, 4}),
                  gather(x, {-1, -1}, {rows, integers({3, n}, n + 3)}, {3, n}),
                  gather(x, {0, 0}, {}, {n + 2})};
  });
}

TEST_F(PjrtPadding, Scatters) {
  expect_same_as_cpu([&](int64_t n) {
    const Value x = floats({3, n + 3});
    const Value rows = broadcast_in_dims(integers({n}, 3), {n, n + 2}, {0});
    Values results{scatter(x, floats({3}), {0, 0}, {}, Combiner::Replace, true),
                   scatter(x, floats({2, n + 2}), {0, 1}, {}, Combiner::Sum, true)};
    for (const Combiner combiner :
         {Combiner::Replace, Combiner::Sum, Combiner::Product, Combiner::Max}) {
      results.push_back(scatter(x, floats({n, n + 2}), {-1, 1}, {rows}, combiner, false));
      results.push_back(
          scatter(x, floats({2, n}), {0, -1}, {integers({2, n}, n + 3)}, combiner, false));
    }
    return results;
  });
}

TEST_F(PjrtPadding, CountsFromNoneToAll) {
  expect_same_as_cpu([&](int64_t n) {
    const Value mask = first_of(14, n);
    const Size count = count_true(mask);
    const Value rows = broadcast_in_dims(take_at(true_coordinates(mask), 0, 0), {count, 4}, {0});
    const Value chosen = gather(floats({14, 4}), {-1, 1}, {rows}, {count, 4});
    return Values{true_coordinates(chosen > 0),
                  flatten(transpose(chosen, 0, 1)) + 1,
                  matmul(transpose(chosen, 0, 1), chosen),
                  iota(14 - count) + 1,
                  slice(chosen, 0, floor_div(count, 2), min(count - floor_div(count, 2), 3)) + 1,
                  concat({chosen, chosen}, 0),
                  reduce(chosen, Combiner::Sum, {0})};
  });
}

TEST_F(PjrtPadding, Convolutions) {
  expect_same_as_unpadded(
      [&](int64_t n) {
        return convolutions({n, n + 6, 7, n + 1}, {n + 2, 3, 2, n + 1}, 1, 2, 1, 1);
      },
      {2, 3, 0, 6});
}

TEST_F(PjrtPadding, ConvolutionsWithChangingWindowsAndGroups) {
  expect_same_as_unpadded(
      [&](int64_t n) { return convolutions({2, 4 * n + 5, 2 * n}, {4, n, n}, 2, 3, 2, 2); },
      {2, 3, 1});
}

TEST_F(PjrtPadding, DenseAttention) {
  for (const bool has_all : {false, true}) {
    expect_same_as_cpu([&](int64_t n) {
      Values operands{floats({2, n + 2, 3, n + 4}), floats({2, n, 3, n + 4}),
                      floats({2, n, 3, n + 1}), constant(0.4, DType::F32)};
      if (has_all) {
        const Value bias = floats({2, 3, n + 2, n});
        operands.insert(operands.end(), {select(bias > 0.5, -INFINITY, bias),
                                         constant(0.3, DType::F32), constant(7, DType::I64)});
      }
      return attention_and_gradients(
          operands, {.is_causal = has_all, .has_bias = has_all, .has_dropout = has_all});
    });
  }
}

// The longer sizes are too costly to attend densely, and outgrow the first window of keys.
TEST_F(PjrtPadding, JaggedAttention) {
  for (const bool has_more : {false, true}) {
    expect_same_as_cpu(
        [&](int64_t n) {
          const int64_t sequences = 4 + n % 7;
          const auto offsets = [&](int64_t first, int64_t length) {
            return generated(DType::I64, {sequences + 1},
                             [&](int64_t i) { return first + (i - i / 3) * length; });
          };
          const int64_t total = sequences * n + 3;
          Values operands{floats({1, total, 2, 8}), floats({1, total + 9, 2, 8}),
                          floats({1, total + 9, 2, 4}), constant(0.4, DType::F32)};
          if (has_more) {
            operands.insert(operands.end(), {constant(0.3, DType::F32), constant(7, DType::I64)});
          }
          operands.insert(operands.end(), {offsets(2, n), offsets(0, n + 1)});
          return attention_and_gradients(
              operands, {.is_causal = has_more, .has_dropout = has_more, .has_offsets = true});
        },
        {3, 0, 41, 160});
  }
}

}  // namespace
}  // namespace bellows
