<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="vdiag">
{%- for suite in suites %}
  <testsuite name="{{ self::text(suite.name) }}" tests="{{ suite.cases.len() }}" failures="{{ suite.count("failure") }}" errors="{{ suite.count("error") }}" skipped="{{ suite.count("skipped") }}">
  {%- for case in suite.cases %}
    <testcase classname="{{ self::text(case.class) }}" name="{{ self::text(case.name) }}">
    {%- if let Some(element) = case.element %}
      <{{ element }} message="{{ self::text(case.message) }}"/>
    {%- else %}
      <system-out>{{ self::text(case.message) }}</system-out>
    {%- endif %}
    </testcase>
  {%- endfor %}
  {%- if let Some(caveat) = suite.caveat %}
    <system-out>{{ caveat }}</system-out>
  {%- endif %}
  </testsuite>
{%- endfor %}
</testsuites>

