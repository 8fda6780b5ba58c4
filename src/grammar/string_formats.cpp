#include "grammar/string_formats.h"

#include <map>

namespace outrider::grammar {
namespace {

using Formats = std::map<std::string, std::string, std::less<>>;

std::string group(const std::string& pattern) { return "(?:" + pattern + ")"; }

// RFC 3339.
void add_times(Formats& formats) {
  const std::string fourth = "(?:0[48]|[2468][048]|[13579][26])";
  const std::string leap_day = group(R"(\d\d)" + fourth + "|" + fourth + "00") + "-02-29";
  const std::string day =
      R"((?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)";
  const std::string minute = R"((?:[01]\d|2[0-3]):[0-5]\d)";
  formats["date"] = group(R"((?!0000)\d{4}-)" + group(day) + "|" + leap_day);
  formats["time"] = group(minute + R"(:[0-5]\d|23:59:60(?=(?:\.\d+)?Z))") + R"((?:\.\d+)?(?:Z|[+-])" + minute + ")";
  formats["date-time"] = formats["date"] + "T" + formats["time"];
  const std::string clock = R"(T(?=\d)(?:\d+H)?(?:\d+M)?(?:\d+S)?)";
  formats["duration"] = R"(P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?)" + group(clock) + "?)";
}

// RFCs 1123, 3986 and 5321.
void add_hosts(Formats& formats) {
  const std::string octet = R"((?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  formats["ipv4"] = group(octet + R"(\.)") + "{3}" + octet;
  const std::string piece = "[0-9A-Fa-f]{1,4}";
  const auto pieces = [&](int count) { return group(piece + ":") + "{" + std::to_string(count) + "}"; };
  const std::string ending = group(piece + ":" + piece + "|" + formats["ipv4"]);
  std::string& ipv6 = formats["ipv6"] = pieces(6) + ending + "|::" + pieces(5) + ending;
  for (int before = 0; before <= 6; ++before) {
    ipv6 += "|" + group(group(piece + ":") + "{0," + std::to_string(before) + "}" + piece) + "?::";
    ipv6 += before <= 4 ? pieces(4 - before) + ending : before == 5 ? piece : "";
  }
  const std::string label = "[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?";
  formats["hostname"] = label + group(R"(\.)" + label) + "*";
  const std::string word = "[\\w!#$%&'*+/=?^`{|}~-]+";
  const std::string quoted = R"("(?:[ !#-\[\]-~]|\\[ -~])*")";
  formats["email"] = group(word + group(R"(\.)" + word) + "*|" + quoted) + "@" + formats["hostname"];
}

// RFCs 3986, 6570 and 6901.
void add_references(Formats& formats) {
  const std::string coded = "%[0-9A-Fa-f]{2}";
  const auto letter_or = [&](const std::string& more) { return group("[\\w.~!$&'()*+,;=" + more + "-]|" + coded); };
  const std::string segments = group("/" + letter_or(":@") + "*") + "*";
  const std::string host = group(letter_or("") + R"(*|\[[0-9A-Fa-f:.]+\])");
  const std::string located = "//" + group(letter_or(":") + "*@") + "?" + host + R"((?::\d*)?)" + segments;
  const std::string absolute = "/" + group(letter_or(":@") + "+" + segments) + "?";
  const auto path = [&](const std::string& more) {
    return group(located + "|" + absolute + "|" + letter_or(more) + "+" + segments) + "?" +
           group(R"(\?)" + letter_or(":@/?") + "*") + "?" + group("#" + letter_or(":@/?") + "*") + "?";
  };
  formats["uri"] = "[A-Za-z][A-Za-z0-9+.-]*:" + path(":@");
  formats["uri-reference"] = formats["uri"] + "|" + path("@");
  const std::string name = group("\\w|" + coded) + "+";
  const std::string variable = name + group(R"(\.)" + name) + R"(*(?::[1-9]\d{0,3}|\*)?)";
  const std::string expression = R"(\{[+#./;?&]?)" + variable + group("," + variable) + R"(*\})";
  formats["uri-template"] = group(R"([!#$&(-;=?-\[\]_a-z~]|)" + coded + "|" + expression) + "*";
  formats["json-pointer"] = "(?:/(?:[^~/]|~[01])*)*";
  formats["relative-json-pointer"] = R"((?:0|[1-9]\d*))" + group("#|" + formats["json-pointer"]);
}

}  // namespace

std::optional<std::string> pattern_of_format(std::string_view format) {
  static const Formats kFormats = [] {
    Formats formats{{"uuid", "[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"}};
    add_times(formats);
    add_hosts(formats);
    add_references(formats);
    return formats;
  }();
  const auto found = kFormats.find(format);
  return found == kFormats.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace outrider::grammar
