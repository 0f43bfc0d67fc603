-- The centre and scale that each scaling takes from a feature's summary statistics. It mirrors features/scaling.py.

-- A JSON number or list of numbers as an array, with null as 0.
CREATE OR REPLACE FUNCTION knn._float_array(value jsonb) RETURNS float8[] LANGUAGE sql STABLE PARALLEL SAFE
RETURN array_replace(translate(('[]'::jsonb || value)::text, '[]', '{}')::float8[], NULL, 0);

-- One statistic of one axis, or null if every row is missing. A lone number axis is stored bare, which ->> 0 reads too.
CREATE OR REPLACE FUNCTION knn._statistic(summary jsonb, name text, axis int) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (summary -> name ->> axis)::float8;

-- Whether two values differ by more than rounding.
CREATE OR REPLACE FUNCTION knn._varies(one float8, other float8) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN abs(one - other) * 1e14 > greatest(abs(one), abs(other));

CREATE OR REPLACE FUNCTION knn._center_statistic(scaling text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE scaling WHEN 'minmax' THEN 'min' WHEN 'robust' THEN 'median' ELSE 'mean' END;

-- 0 marks an axis that is constant to within rounding, or all missing.
CREATE OR REPLACE FUNCTION knn._scale(scaling text, std float8, low float8, high float8, median float8, iqr float8)
RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN knn._varies(low, high) IS NOT TRUE THEN 0
            WHEN scaling = 'minmax' THEN high - low
            WHEN scaling = 'robust' AND iqr * 1e14 > abs(median) THEN iqr
            ELSE std END;

-- The same for one axis of a summary.
CREATE OR REPLACE FUNCTION knn._summary_scale(summary jsonb, scaling text, axis int) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._scale(scaling, knn._statistic(summary, 'std', axis), knn._statistic(summary, 'min', axis),
                  knn._statistic(summary, 'max', axis), knn._statistic(summary, 'median', axis),
                  knn._statistic(summary, 'iqr', axis));
