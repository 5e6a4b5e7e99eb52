"""The report's page, as a Jinja template. It has no script and loads nothing."""

PAGE = """\
{% macro figure(name, description) %}
<figure class="plot">
  <img src="data:image/png;base64,{{ figures[name] }}" alt="{{ description }}">
  <figcaption>{{ description }} <a href="{{ name }}.png">PNG</a> <a href="{{ name }}.pdf">PDF</a></figcaption>
</figure>
{% endmacro %}
{% macro interval(value, bounds, form="%.2f") %}
{{ form % value }} <small class="interval">[{{ form % bounds[0] }}, {{ form % bounds[1] }}]</small>
{% endmacro %}
{% macro part(count, total, is_total) %}
{{ count }}{% if not is_total %}
  <small class="share">{{ "%.0f%%" % (100 * count / total) if total else "" }}</small>{% endif %}
{% endmacro %}
{% macro split_table(key, of_targets) %}
{% set first = detectors[numbers.baseline].errors %}
<div class="scroll"><table>
  <tr><th>detector</th>{% for kind in first[key] %}<th>{{ kind }}</th>{% endfor %}</tr>
  {% if of_targets %}
  <tr><td>targets</td>
    {% for count in first.targets.values() %}<td>{{ part(count, first.targets.total, loop.first) }}</td>
    {% endfor %}
  </tr>
  {% endif %}
  {% for name, detector in detectors.items() %}
  {% set counts = detector.errors[key] %}
  <tr><td>{{ name }}{% if of_targets %} misses{% endif %}</td>
    {% for kind, count in counts.items() %}
    <td>{{ part(count, counts.total, loop.first) }}</td>
    {% endfor %}
  </tr>
  {% endfor %}
</table></div>
{% endmacro %}
{% set detectors = numbers.detectors %}
{% set analysis = numbers.analysis %}
{% set metrics = baseline.protocol.metrics %}
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Detection report: {{ detectors | join(", ") }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d232a; background: #fff; max-width: 1100px;
  margin: 0 auto; padding: 24px 20px 64px; overflow-wrap: break-word; }
h1 { margin: 0; font-size: 26px; }
h2 { margin: 40px 0 8px; padding-bottom: 4px; border-bottom: 1px solid #d9dee3; font-size: 20px; }
h3 { margin: 24px 0 8px; font-size: 16px; }
p { max-width: 800px; }
a { color: #0068a3; }
small, figcaption, .quiet { color: #5a6570; font-weight: normal; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; margin: 12px 0; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 12px; text-align: right; border-bottom: 1px solid #e6eaee; }
td { white-space: nowrap; }
td small { display: inline-block; text-align: left; }
.interval { min-width: 14ch; }
.wide { text-align: center; }
.share { width: 5ch; }
th { border-bottom: 2px solid #b8c0c8; vertical-align: bottom; }
th:first-child, td:first-child, .text { text-align: left; }
.better { color: #00714f; font-weight: 600; }
.worse { color: #b3400a; font-weight: 600; }
figure { margin: 16px 0; }
figcaption { font-size: 13px; }
.plot img { max-width: 100%; }
.crops { display: grid; grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)); gap: 12px; }
.crops figure { margin: 0; min-width: 0; }
.crops img { display: block; width: 100%; border-radius: 4px; }
.crops b { color: #1d232a; }
.file { font-size: 11px; overflow-wrap: anywhere; }
.key { display: inline-block; width: 10px; height: 12px; border: 3px solid; vertical-align: -3px; }
</style>
</head>
<body>
<h1>Detection report</h1>
<p class="quiet">{{ baseline.title }}. Its numbers are in <a href="report.json">report.json</a>.</p>

<h2>Scores</h2>
<p>In percent, with 95% intervals from {{ numbers.resamples }} resamples of the images.
{% if "mr" in metrics %}Lower MR-2 is better. {% endif %}
{% if baseline.protocol.per_class %}AP is the mean over the scored classes. {% endif %}
{% if detectors | length > 1 %}A change is paired, and is coloured where its interval excludes 0.{% endif %}
</p>
{% for metric in metrics %}
<div class="scroll"><table>
  <tr><th>{{ metric_titles[metric] }}</th><th class="text">height</th><th class="text">visibility</th>
    <th>targets</th>
    {% for name in detectors %}<th class="wide">{{ name }}</th>
    {% if not loop.first %}<th class="wide">change from {{ numbers.baseline }}</th>{% endif %}{% endfor %}
  </tr>
  {% for subset, result in baseline.subsets.items() if result.targets %}
  <tr><td>{{ subset }}</td>
    {% for bounds in result.subset.describe() %}<td class="text">{{ bounds }}</td>{% endfor %}
    <td>{{ result.targets }}</td>
    {% for detector in detectors.values() %}
    <td>{{ interval(detector.subsets[subset][metric], detector.subsets[subset][metric ~ "_interval"]) }}</td>
    {% if not loop.first %}
    {% set change = detector.against_baseline.subsets[subset][metric] %}
    <td class="{{ {'A': 'worse', 'B': 'better'}.get(change.better, '') }}">
      {{ interval(change.difference, change.interval, "%+.2f") }}</td>
    {% endif %}
    {% endfor %}
  </tr>
  {% endfor %}
</table></div>
{% endfor %}
{% for note in baseline.notes() %}<p class="quiet">{{ note }}</p>{% endfor %}
{{ figure("miss_rate", "Miss rate against false positives per image, for the class " ~ analysis.class
  ~ ". The legend gives MR-2, the log-average over the shaded range.") }}

<h2>How crowded the data is</h2>
<p>Of {{ numbers.overlap.people }} {{ analysis.class }} boxes,
<b>{{ "%.1f" % numbers.overlap["above_iou_0.1"] }}%</b> overlap another above IoU 0.1, and
<b>{{ "%.1f" % numbers.overlap["above_iou_0.3"] }}%</b> above 0.3.</p>

<h2>Score threshold</h2>
<p>The lowest threshold that stays within {{ analysis.fppi }} false positives per image (FPPI) on the subset
<b>{{ analysis.subset }}</b>. All errors below are counted there,
and the figures mark it with a dashed line.</p>
<div class="scroll"><table>
  <tr><th>detector</th><th>keep scores from</th><th>FPPI</th><th>miss rate</th>
    {% if detectors | length > 1 %}<th>misses fixed</th><th>hits broken</th>{% endif %}</tr>
  {% for name, detector in detectors.items() %}
  {% set threshold = detector.errors.score_threshold %}
  <tr><td>{{ name }}</td><td>{{ "no score will do" if threshold is none else threshold }}</td>
    <td>{{ "%.3g" % detector.errors.fppi }}</td><td>{{ "%.2f" % detector.errors.miss_rate }}%</td>
    {% if not loop.first %}
    <td>{{ detector.against_baseline.fixed }}</td><td>{{ detector.against_baseline.broken }}</td>
    {% elif not loop.last %}<td></td><td></td>{% endif %}
  </tr>
  {% endfor %}
</table></div>

<h2>Misses</h2>
{% if "bare" in detectors[numbers.baseline].errors.targets %}
<p>A target is occluded when less than 90% of it is visible, and crowd-occluded when it also has
IoU 0.1 or more with another annotation.</p>
{% else %}
<p>The annotations have no visible boxes, so targets are split only by whether they overlap another
annotation at IoU 0.1.</p>
{% endif %}
{{ split_table("misses", true) }}
{{ figure("misses_by_false_positives", "Targets still missed once this many false positives are accepted.") }}
{{ figure("misses_by_score", "Targets missed at each score threshold.") }}

<h2>False positives</h2>
<p>By how many annotated {{ analysis.class }} boxes each overlaps at IoU 0.1 or more: none is background,
one is localisation (a duplicate or a loose box), and two or more is a crowd error.</p>
{{ split_table("false_positives", false) }}
{{ figure("false_positives", "The kinds among the highest-scoring false positives.") }}

<h2>Gallery</h2>
{% if groups %}
<p>{{ images_found }} of the {{ numbers.images }} images were found.
<span class="key" style="color: {{ gallery.SUBJECT_COLOUR }}"></span> the box in question,
<span class="key" style="color: {{ gallery.PERSON_COLOUR }}"></span> annotations,
<span class="key" style="color: {{ gallery.DETECTION_COLOUR }}"></span> detections above the threshold.</p>
{% for message in unreadable %}<p class="worse">{{ message }}</p>{% endfor %}
{% for group in groups %}
{% set crops = group.crops | selectattr("picture") | list %}
<h3>{{ group.title }} <small>{{ group.total }} at the threshold, in all images</small></h3>
{% if group.total and not crops %}<p class="quiet">None is in the images that were found.</p>{% endif %}
<div class="crops">
  {% for crop in crops %}
  <figure><img src="data:image/jpeg;base64,{{ crop.picture }}" alt="{{ crop.kind }} in {{ crop.file_name }}">
    <figcaption><b>{{ crop.kind }}</b><br>{{ crop.detail }}<div class="file">{{ crop.file_name }}</div>
    </figcaption></figure>
  {% endfor %}
</div>
{% endfor %}
{% else %}
<p class="quiet">Give <code>--images DIR</code> to see the worst misses and false positives.</p>
{% endif %}
</body>
</html>
"""
