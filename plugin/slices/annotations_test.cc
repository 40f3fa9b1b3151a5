#include "plugin/slices/annotations.h"

#include "absl/strings/ascii.h"
#include "plugin/testing/fakes.h"

namespace gpuslice::plugin {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Pod With(const std::string& key, const std::string& value) {
  return {.annotations = {{key, value}}, .containers = {"eval", "trainer"}};
}

absl::StatusOr<Bytes> Target(const std::string& value, const std::string& container = "trainer") {
  return ReadSizes(With("gpuslice.io/target-memory", value), container, kDomain, 10_GiB, 2).target;
}

absl::StatusOr<Shape> ShapeOf(const std::string& key, const std::string& value) {
  return ReadShape(With(key, value), "trainer", kDomain);
}

TEST(Annotations, NoneMeansTheRequestOnOneGpu) {
  const Sizes sizes = ReadSizes({}, "trainer", kDomain, 10_GiB, 2);
  EXPECT_EQ(sizes.target.value(), 10_GiB);
  EXPECT_EQ(sizes.ceiling.value(), 0);
  EXPECT_EQ(ReadShape({}, "trainer", kDomain).value(), Shape());
  EXPECT_EQ(Target(" ").value(), 10_GiB);
}

TEST(Annotations, ComputeSettingsAreReadAsPeopleTypeThem) {
  auto read = [](const std::string& name, const std::string& value) {
    return ReadCompute(With("gpuslice.io/" + name, value), "trainer", kDomain);
  };
  for (const char* value : {"30%", " 30 %\r\n", "'030%'", "eval=5%,trainer=30%"})
    EXPECT_EQ(read("Compute-Limit", value).limit_percent.value_or(1), 30) << value;
  EXPECT_EQ(read("compute-limit", "100%").limit_percent.value_or(1), 0);
  for (const char* value : {"30", "0.3", "0%", "101%", "-5%", "12.5%", "%"}) {
    EXPECT_THAT(std::string(read("compute-limit", value).limit_percent.status().message()),
                HasSubstr("is not a whole percentage from 1% to 100%"))
        << value;
  }
  EXPECT_EQ(read("compute-priority", " High").priority.value(), v1::COMPUTE_PRIORITY_HIGH);
  EXPECT_FALSE(read("compute-priority", "1").priority.ok());
  EXPECT_TRUE(ShapeOf("gpuslice.io/concurrent", "True ").value().concurrent);
  EXPECT_FALSE(ShapeOf("gpuslice.io/concurrent", "2").ok());
}

TEST(Annotations, AreReadAsPeopleTypeThem) {
  for (const char* value : {"16Gi", " 16 gb\r\n", "\"16G\"", "trainer=16Gi", "eval=4Gi,16Gi",
                            " Trainer = '16gi' , eval=4Gi,", "eval=4Gi\r\ntrainer=16Gi\r\n"}) {
    EXPECT_EQ(Target(value).value_or(-1), 16_GiB) << value;
  }
  EXPECT_EQ(ShapeOf("GPUslice.io/GPUs", " 2\r\n").value().gpus, 2);
  EXPECT_EQ(ShapeOf("gpuslice.io/allocator", "Driver").value().allocator, v1::ALLOCATOR_DRIVER);
  EXPECT_EQ(ShapeOf("gpuslice.io/handle-type", "fabric").value().handle_type,
            v1::HANDLE_TYPE_FABRIC);
}

TEST(Annotations, ALeadingZeroIsNotOctal) {
  EXPECT_EQ(Target("010Gi").value(), 10_GiB);
  EXPECT_EQ(ShapeOf("gpuslice.io/gpus", "010").value().gpus, 10);
}

TEST(Annotations, EveryOneTakesEverySpelling) {
  auto read = [](const std::string& name, const std::string& value) {
    const Pod pod = With("gpuslice.io/" + name, value);
    const Sizes sizes = ReadSizes(pod, "trainer", kDomain, 10_GiB, 2);
    const Shape shape = ReadShape(pod, "trainer", kDomain).value_or(Shape{0});
    return std::tuple(sizes.target.value_or(-1), sizes.ceiling.value_or(-1), shape);
  };
  for (const auto& [name, value] : std::map<std::string, std::string>{{"target-memory", "16Gi"},
                                                                      {"max-memory", "16G"},
                                                                      {"gpus", "2"},
                                                                      {"allocator", "arena"},
                                                                      {"handle-type", "posix"}}) {
    const auto plain = read(name, value);
    EXPECT_NE(plain, read(name, ""));
    for (const std::string& typed :
         {absl::AsciiStrToUpper(value), absl::AsciiStrToLower(value), "\t" + value + " \r\n",
          "\"" + value + "\"\r\n", "' " + value + " '", "'TRAINER = " + value + "'",
          "trainer=\"" + value + "\",\r\n"}) {
      EXPECT_EQ(read(name, typed), plain) << name << ": " << typed;
      EXPECT_EQ(read(absl::AsciiStrToUpper(name), typed), plain) << name << ": " << typed;
    }
  }
}

TEST(Annotations, TwoSpellingsOfANameMustAgree) {
  Pod pod = With("gpuslice.io/gpus", "2");
  pod.annotations["gpuslice.io/GPUs"] = " 2";
  EXPECT_EQ(ReadShape(pod, "trainer", kDomain).value().gpus, 2);
  pod.annotations["gpuslice.io/GPUs"] = "4";
  EXPECT_THAT(ReadShape(pod, "trainer", kDomain), FailsWith("\"gpuslice.io/GPUs\" and"));
}

TEST(Annotations, AContainerThatIsNotNamedKeepsItsRequest) {
  EXPECT_EQ(Target("trainer=16Gi", "eval").value(), 10_GiB);
}

TEST(Annotations, ErrorsNameTheAnnotationAndTheCause) {
  EXPECT_THAT(Target("16"), FailsWith("gpuslice.io/target-memory: \"16\" is not a size"));
  EXPECT_THAT(Target("1,5Gi"), FailsWith("decimal point"));
  EXPECT_THAT(Target("0"), FailsWith("can't be empty"));
  EXPECT_THAT(Target("traner=16Gi"), FailsWith("no container \"traner\"; it has eval, trainer"));
  EXPECT_THAT(Target("trainer=16Gi,trainer=8Gi"), FailsWith("one value"));
  EXPECT_THAT(Target("trainer="), FailsWith("one value"));
  EXPECT_THAT(ShapeOf("gpuslice.io/gpus", "0"), FailsWith("not a number of GPUs"));
  EXPECT_THAT(ShapeOf("gpuslice.io/gpus", "-1"), FailsWith("not a number of GPUs"));
  EXPECT_THAT(ShapeOf("gpuslice.io/allocator", "pool"), FailsWith("auto, arena or driver"));
  EXPECT_THAT(ShapeOf("gpuslice.io/handle-type", "fd"), FailsWith("auto, posix or fabric"));
}

TEST(Annotations, SizesAreBounded) {
  auto ceiling = [](const char* value) {
    return ReadSizes(With("gpuslice.io/max-memory", value), "eval", kDomain, 10_GiB, 1.5).ceiling;
  };
  EXPECT_EQ(Target("20Gi").value(), 20_GiB);
  EXPECT_THAT(Target("20481Mi"), FailsWith("may grow to 20 GiB (growth.maxFactor is 2)"));
  EXPECT_EQ(ceiling("15Gi").value(), 15_GiB);
  EXPECT_THAT(ceiling("16Gi"), FailsWith("may grow to 15 GiB"));
  EXPECT_THAT(ceiling("9Gi"), FailsWith("less than the request"));
}

TEST(Annotations, MisspeltNamesAreFound) {
  auto problems = [](const char* key) { return FindMisspeltAnnotations(With(key, "1"), kDomain); };
  for (const char* key : {"gpuslice.io/target_memory", "gpuslice.io/targetMemory",
                          "gpu-slice.io/target-memory", "gpuslice.com/target-memory"}) {
    EXPECT_THAT(problems(key), ElementsAre(HasSubstr("did you mean gpuslice.io/target-memory?")));
  }
  EXPECT_THAT(problems("gpuslice.io/priority"), ElementsAre(HasSubstr("are gpus, allocator")));
  EXPECT_THAT(problems("gpuslice.io/memory-gib"), ElementsAre(HasSubstr("resources.limits")));
  for (const char* key : {"gpuslice.io/gpus", "GPUSLICE.IO/GPUS", "example.com/gpus", "gpus"}) {
    EXPECT_THAT(problems(key), IsEmpty()) << key;
  }
}

}  // namespace
}  // namespace gpuslice::plugin
