#include "bellows/torch/ops/random.h"

#include <cmath>
#include <numbers>

#include "bellows/ir/random.h"
#include "bellows/torch/ops/factories.h"
#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/pointwise.h"
#include "bellows/torch/ops/reduction.h"

namespace bellows {
namespace {

using std::numbers::pi;

Value mixed(Value bits) {
  for (int round = 0; round < 2; ++round) {
    bits = (bits ^ shift_right_logical(bits, kRandomShifts[round])) * kRandomMultipliers[round];
  }
  return bits ^ shift_right_logical(bits, kRandomShifts[2]);
}

Value random_words(ArrayRef<Size> shape, const Value& seed) {
  return mixed(seed + reshape(iota(product(shape)), shape) * kRandomStep);
}

/// How many binary digits the type holds exactly.
int precision(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return 1;
    case DType::U8:
    case DType::BF16:
      return 8;
    case DType::F16:
      return 11;
    case DType::F32:
      return 24;
    case DType::F64:
      return 53;
    default:
      return 8 * byte_size(dtype) - 1;
  }
}

Value leading_digits(const Value& words, int digits, DType dtype) {
  const Value whole = shift_right_logical(words, 64 - digits);
  return cast(digits < 32 ? cast(whole, DType::I32) : whole, arithmetic_type(dtype));
}

/// In [0, 1), and exact in `dtype`.
Value unit_interval(const Value& words, DType dtype) {
  return leading_digits(words, precision(dtype), dtype) * std::ldexp(1.0, -precision(dtype));
}

/// In (0, 1), for the functions that have a pole at either end.
Value open_unit_interval(const Value& words, DType dtype) {
  const int digits = precision(arithmetic_type(dtype)) - 1;
  return (leading_digits(words, digits, dtype) + 0.5) * std::ldexp(1.0, -digits);
}

Value exponential_values(ArrayRef<Size> shape, const RandomSource& source, DType dtype) {
  return -log(open_unit_interval(random_words(shape, source.next_seed()), dtype));
}

// The Box-Muller transform. In F32 one word has enough bits for both the radius and the angle.
Value normal_values(ArrayRef<Size> shape, const RandomSource& source, DType dtype) {
  const Value words = random_words(shape, source.next_seed());
  const Value others = dtype == DType::F64 ? mixed(words + kRandomStep) : shift_left(words, 32);
  const Value radius = sqrt(-2 * log(open_unit_interval(words, dtype)));
  return radius * cos(2 * pi * unit_interval(others, arithmetic_type(dtype)));
}

Value coefficient(double number, DType dtype) {
  return float_parameter(number, arithmetic_type(dtype));
}

Value uniform_between(const Operand& self, double from, double to, RandomSource source) {
  const DType dtype = self.dtype();
  require(is_float(dtype) && from <= to);
  require(std::max({-from, to, to - from}) <= largest_finite(dtype));
  const Value low = widened(float_parameter(from, dtype));
  const Value high = widened(float_parameter(to, dtype));
  const Value unit = unit_interval(random_words(self.shape(), source.next_seed()), dtype);
  const Value drawn = cast(unit * (high - low) + low, dtype);
  return select(widened(drawn) < high, drawn, cast(low, dtype));
}
LOWER(uniform_between, "uniform_");

Value randomized_relu(const Operand& self, const Operand& noise, const Operand& lower,
                      const Operand& upper, bool training, RandomSource source) {
  const DType dtype = self.dtype();
  require(is_float(dtype) && dtype != DType::F16 && noise.dtype() == dtype);
  require_equal(noise.shape(), self.shape());
  const Value x = widened(self.value());
  if (!training) {
    const Value slope = coefficient((host_number(lower) + host_number(upper)) / 2, dtype);
    return cast(select(x > 0, x, x * slope), dtype);
  }
  const Value drawn = uniform_between(self, host_number(lower), host_number(upper), source);
  const Value slopes = select(x <= 0, drawn, 1);
  noise.assign(slopes);
  return cast(x * widened(slopes), dtype);
}
LOWER(randomized_relu, "rrelu_with_noise");

DType float_factory_type(const Shape& shape, std::optional<DType> dtype) {
  require(!dtype || is_float(*dtype));
  require_valid_shape(shape);
  return dtype.value_or(default_float_type());
}

Value rand(const Shape& shape, RandomSource source, std::optional<DType> given_dtype) {
  const DType dtype = float_factory_type(shape, given_dtype);
  return uniform_values(shape, source.next_seed(), dtype);
}
LOWER(rand, "rand.generator");

Value randn(const Shape& shape, RandomSource source, std::optional<DType> given_dtype) {
  const DType dtype = float_factory_type(shape, given_dtype);
  return cast(normal_values(shape, source, dtype), dtype);
}
LOWER(randn, "randn.generator");

template <Value (*Draw)(const Shape&, RandomSource, std::optional<DType>)>
Value with_default_generator(const Shape& shape, std::optional<DType> dtype) {
  return Draw(shape, RandomSource(), dtype);
}
LOWER(with_default_generator<rand>, "rand");
LOWER(with_default_generator<randn>, "randn");

Value normal(double mean, double deviation, const Shape& shape, RandomSource source,
             std::optional<DType> given_dtype) {
  require(deviation >= 0);
  const DType dtype = float_factory_type(shape, given_dtype);
  const Value standard = normal_values(shape, source, dtype);
  return cast(standard * coefficient(deviation, dtype) + coefficient(mean, dtype), dtype);
}
LOWER(normal, "normal.float_float");

Value fill_normal(const Operand& self, double mean, double deviation, RandomSource source) {
  return normal(mean, deviation, self.shape(), source, self.dtype());
}
LOWER(fill_normal, "normal_");

Value normal_of_tensors(const Operand& mean, const Operand& deviation, RandomSource source) {
  const auto op = Pointwise::of_floats({&mean, &deviation});
  require(op.dtype() == (mean.is_number() ? deviation : mean).dtype());
  Value scale = op(deviation);
  if (deviation.is_number()) {
    require(host_number(deviation) >= 0);
  } else {
    scale = checked(scale, reduce_all(scale >= 0, Combiner::Min), ErrorKind::Runtime,
                    "normal expects all elements of std >= 0.0");
  }
  return op.result(normal_values(op.shape(), source, op.dtype()) * scale + op(mean)).value;
}
LOWER(normal_of_tensors, "normal.Tensor_Tensor");

Value normal_of_means(const Operand& mean, double deviation, RandomSource source) {
  require(is_float(mean.dtype()));
  return normal_of_tensors(mean, Operand::of_number(deviation), source);
}
LOWER(normal_of_means, "normal.Tensor_float");

Value normal_of_deviations(double mean, const Operand& deviation, RandomSource source) {
  return normal_of_tensors(Operand::of_number(mean), deviation, source);
}
LOWER(normal_of_deviations, "normal.float_Tensor");

Value log_normal(const Operand& self, double mean, double deviation, RandomSource source) {
  require(is_float(self.dtype()) && deviation > 0);
  const DType wide = arithmetic_type(self.dtype());
  return cast(exp(normal(mean, deviation, self.shape(), source, wide)), self.dtype());
}
LOWER(log_normal, "log_normal_");

Value exponential(const Operand& self, double rate, RandomSource source) {
  const DType dtype = self.dtype();
  require(is_float(dtype) && rate > 0);
  return cast(exponential_values(self.shape(), source, dtype) / coefficient(rate, dtype), dtype);
}
LOWER(exponential, "exponential_");

Value geometric(const Operand& self, double chance, RandomSource source) {
  require(self.dtype() != DType::Bool && chance > 0 && chance < 1);
  const Value rate = float_parameter(-std::log1p(-chance), DType::F64);
  return cast(ceil(exponential_values(self.shape(), source, DType::F64) / rate), self.dtype());
}
LOWER(geometric, "geometric_");

Value cauchy(const Operand& self, double median, double width, RandomSource source) {
  const DType dtype = self.dtype();
  require(is_float(dtype) && width > 0);
  const Value unit = open_unit_interval(random_words(self.shape(), source.next_seed()), dtype);
  return cast(coefficient(median, dtype) + coefficient(width, dtype) * tan(pi * (unit - 0.5)),
              dtype);
}
LOWER(cauchy, "cauchy_");

Value bernoulli_with_chance(const Operand& self, double chance, RandomSource source) {
  require(chance >= 0 && chance <= 1);
  const Value unit = uniform_values(self.shape(), source.next_seed(), DType::F32);
  return cast(unit < float_parameter(chance, DType::F32), self.dtype());
}
LOWER(bernoulli_with_chance, "bernoulli_.float", "bernoulli.p");

Value bernoulli_with_chances(const Operand& self, const Operand& chances, RandomSource source) {
  require(is_float(chances.dtype()));
  const Value chance = widened(chances.value());
  const Value valid = checked(expand_to(chance, self.shape()),
                              reduce_all((chance >= 0) & (chance <= 1), Combiner::Min),
                              ErrorKind::Runtime, "Expected p_in >= 0 && p_in <= 1 to be true");
  const Value unit = uniform_values(self.shape(), source.next_seed(), chance.dtype());
  return cast(unit < valid, self.dtype());
}
LOWER(bernoulli_with_chances, "bernoulli_.Tensor");

Value bernoulli(const Operand& self, RandomSource source) {
  return bernoulli_with_chances(self, self, source);
}
LOWER(bernoulli, "bernoulli");

Result dropout_backward(const Operand& grad, const Operand& mask, double scale) {
  const auto op = Pointwise::of_floats({&grad, &mask});
  return op.result(op(grad) * (op(mask) * coefficient(scale, op.dtype())));
}
LOWER(dropout_backward, "native_dropout_backward");

Results dropout(const Operand& input, double rate, std::optional<bool> train) {
  require(is_float(input.dtype()) && rate >= 0 && rate <= 1);
  if (train == false) {
    return {{input.value(), layout_like(input)}, full(input.shape(), 1, DType::Bool)};
  }
  const Value unit = uniform_values(input.shape(), RandomSource().next_seed(), DType::F32);
  const Value mask = unit >= float_parameter(rate, DType::F32);
  return {dropout_backward(input, mask, rate == 1 ? 0 : 1 / (1 - rate)), mask};
}
LOWER(dropout, "native_dropout");

Value randint(const Size& low, const Size& high, const Shape& shape, RandomSource source,
              std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(DType::I64);
  const int64_t limit = int64_t{1} << std::min(precision(dtype), 62);
  const int64_t least = is_signed(dtype) ? -limit : 0;
  require(surely(is_at_most(least, low)) &&
          (dtype == DType::I64 || surely(is_at_most(high, limit))));
  // A span that overflowed would be negative.
  require(!low.is_static() || !high.is_static() || low.constant() >= 0 || high.constant() < limit);
  require_size(is_less(low, high), ErrorKind::Runtime,
               "random_ expects 'from' to be less than 'to', but got from={} >= to={}",
               {low, high});
  require_valid_shape(shape);
  const Value words = shift_right_logical(random_words(shape, source.next_seed()), 1);
  return cast(size_value(low) + words % size_value(high - low), dtype);
}
LOWER(randint, "randint.low_generator");

Value randint_by_default(const Size& low, const Size& high, const Shape& shape,
                         std::optional<DType> dtype) {
  return randint(low, high, shape, RandomSource(), dtype);
}
LOWER(randint_by_default, "randint.low");

Value randint_below(const Size& high, const Shape& shape, RandomSource source,
                    std::optional<DType> dtype) {
  return randint(0, high, shape, source, dtype);
}
LOWER(randint_below, "randint.generator");

Value randint_below_by_default(const Size& high, const Shape& shape, std::optional<DType> dtype) {
  return randint(0, high, shape, RandomSource(), dtype);
}
LOWER(randint_below_by_default, "randint");

Value fill_between(const Operand& self, int64_t from, std::optional<int64_t> to,
                   RandomSource source) {
  if (!to) {
    decline();
  }
  return randint(from, *to, self.shape(), source, self.dtype());
}
LOWER(fill_between, "random_.from");

Value fill_below(const Operand& self, int64_t to, RandomSource source) {
  return randint(0, to, self.shape(), source, self.dtype());
}
LOWER(fill_below, "random_.to");

Value fill_with_any_integer(const Operand& self, RandomSource source) {
  const Value words = random_words(self.shape(), source.next_seed());
  return cast(shift_right_logical(words, 64 - precision(self.dtype())), self.dtype());
}
LOWER(fill_with_any_integer, "random_");

Value randperm(const Size& count, RandomSource source, std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(DType::I64);
  require(dtype != DType::Bool);
  require(dtype == DType::I64 || surely(is_at_most(count, int64_t{1} << precision(dtype))));
  require_valid_shape({count});
  return cast(arg_sort(random_words({count}, source.next_seed()), false, count), dtype);
}
LOWER(randperm, "randperm.generator");

Value randperm_by_default(const Size& count, std::optional<DType> dtype) {
  return randperm(count, RandomSource(), dtype);
}
LOWER(randperm_by_default, "randperm");

constexpr int kCategoryBits = 24;

// `total`, which is below 2^62, times the fraction that the leading 62 bits of a word make.
Value fraction_of(const Value& total, const Value& words) {
  static constexpr int kHalf = 31;
  const auto high = [](const Value& x) { return shift_right_logical(x, kHalf); };
  const auto low = [](const Value& x) { return x & ((int64_t{1} << kHalf) - 1); };
  const Value fraction = shift_right_logical(words, 2);
  return high(fraction) * high(total) + high(high(fraction) * low(total)) +
         high(low(fraction) * high(total));
}

// Bisects the running totals, for as many rounds as the most categories that eager allows. They
// are kept in fixed point, which adds exactly on any device.
Value draw_with_replacement(const Value& weights, const Shape& shape, const RandomSource& source) {
  constexpr double kLargestShare = int64_t{1} << (61 - kCategoryBits);
  const int last = weights.rank() - 1;
  const Reduction rows(weights.shape(), {last});
  const Value shares = weights / rows.spread(rows.combine(weights, Combiner::Max)) * kLargestShare;
  const Value totals = scan(cast(shares, DType::I64), Combiner::Sum, last);
  const Size final_category = weights.size(last) - 1;
  const Value target =
      fraction_of(slice(totals, last, final_category, 1), random_words(shape, source.next_seed()));
  Dims follows = dims_between(0, last);
  follows.push_back(-1);
  const Value limit = size_value(final_category);
  Value passed = zeros(shape, DType::I64);
  for (int bit = kCategoryBits - 1; bit >= 0; --bit) {
    const Value probe = minimum(passed + ((int64_t{1} << bit) - 1), limit);
    passed = select(gather(totals, follows, {probe}, shape) <= target, probe + 1, passed);
  }
  return minimum(passed, limit);
}

Value multinomial(const Operand& self, const Size& samples, bool replacement, RandomSource source) {
  require(is_float(self.dtype()) && (self.rank() == 1 || self.rank() == 2));
  const int last = self.rank() - 1;
  const Size& categories = self.size(last);
  require_size(is_less(0, samples), ErrorKind::Runtime, "cannot sample n_sample <= 0 samples");
  require_size(is_at_most(replacement ? Size(1) : samples, categories), ErrorKind::Runtime,
               "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  require_size(is_at_most(categories, 1 << kCategoryBits), ErrorKind::Runtime,
               "number of categories cannot exceed 2^24");

  const Reduction rows(self.shape(), {last});
  Value weights = widened(self.value());
  weights =
      checked(weights, reduce_all((weights >= 0) & is_finite(weights), Combiner::Min),
              ErrorKind::Runtime, "probability tensor contains either `inf`, `nan` or element < 0");
  weights =
      checked(weights, reduce_all(rows.combine(weights, Combiner::Max) > 0, Combiner::Min),
              ErrorKind::Runtime, "invalid multinomial distribution (sum of probabilities <= 0)");

  Shape shape = self.shape();
  shape.back() = samples;
  if (replacement && samples != 1) {
    return draw_with_replacement(weights, shape, source);
  }
  // Categories arrive after exponential waits at their own rates, and the first ones win.
  const Value speed = weights / exponential_values(self.shape(), source, weights.dtype());
  if (samples == 1) {
    return reshape(first_position_of(rows.combine(speed, Combiner::Max), speed, rows), shape);
  }
  return arg_sort(speed, true, samples);
}
LOWER(multinomial, "multinomial");

}  // namespace

Value uniform_values(ArrayRef<Size> shape, const Value& seed, DType dtype) {
  return cast(unit_interval(random_words(shape, seed), dtype), dtype);
}

}  // namespace bellows
