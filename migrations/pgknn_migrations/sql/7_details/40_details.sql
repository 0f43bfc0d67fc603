-- A prediction with how far to trust it. It mirrors predict/calibration.py and engine/trust/details.py.

-- The place of a confidence among the levels that a calibration has cutoffs for, from 0.
CREATE OR REPLACE FUNCTION knn._confidence_level(confidence float8) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF (confidence > 0 AND confidence <= 0.9999) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('confidence is %s', coalesce(confidence::text, 'null')),
            HINT = 'It is a share above 0 and up to 0.9999, such as 0.9.';
    END IF;
    RETURN width_bucket(ceil(confidence * 10000 - 1e-6)::int - 1, @confidence_levels@::int[]);
END $$;

-- The whole step from raw scores to calibrated columns. It reads no table. A null set beside a prediction stands for every label.
CREATE OR REPLACE FUNCTION knn._calibrated(calibration jsonb, raw knn._raw_scores, confidence float8) RETURNS knn.details
LANGUAGE plpgsql STABLE AS $$
DECLARE
    cutoff float8 := calibration -> 'cutoffs' ->> knn._confidence_level(confidence);
    knots float8[] := translate(calibration ->> 'knots', '[]', '{}');
    details knn.details;
    margin float8;
BEGIN
    details.prediction := raw.prediction;
    details.proba := raw.shares;
    details.outlier_score := coalesce(knn._safe_divide(raw.nearest, raw.nearest + (calibration ->> 'threshold')::float8), 0);
    IF raw.is_empty OR NOT calibration -> 'open_features' ?& raw.unseen THEN
        details.outlier_score := (3 + details.outlier_score) / 4;
    END IF;

    IF raw.support IS NOT NULL THEN
        FOR i IN 2 .. array_length(knots, 1) LOOP
            details.probability := knots[i][2];
            IF raw.support < knots[i][1] THEN
                details.probability := knots[i - 1][2]
                    + (knots[i][2] - knots[i - 1][2]) * (raw.support - knots[i - 1][1]) / (knots[i][1] - knots[i - 1][1]);
                EXIT;
            END IF;
        END LOOP;
        IF cutoff > 0 THEN
            details.set := raw.labels[:(SELECT count(*) FROM unnest(raw.conformity) AS score WHERE score >= cutoff * (1 - 1e-12::float8))];
        END IF;
    ELSIF raw.spread IS NOT NULL THEN
        margin := CASE WHEN cutoff IS NULL THEN 'infinity' ELSE knn._safe_multiply(cutoff, raw.spread + (calibration ->> 'floor')::float8)
                                                                + knn._safe_multiply(1e-12, abs(raw.prediction::float8)) END;
        details.low := raw.prediction::float8 - margin;
        details.high := raw.prediction::float8 + margin;
        -- A neighbour below 0 may have been written since the calibration.
        IF cutoff IS NOT NULL AND calibration -> 'non_negative' = 'true' AND raw.least_target >= 0 THEN
            details.low := greatest(details.low, 0);
            details.high := greatest(details.high, 0);
        END IF;
    END IF;
    RETURN details;
END $$;

-- The details of one point from its raw scores, which knn._privately_calibrated may have made into `details` already.
CREATE OR REPLACE FUNCTION knn._details_from(plan knn._search_plan, point knn._point, raw knn._raw_scores, details knn.details,
                                             confidence float8) RETURNS knn.details LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF raw.nearest IS NULL THEN
        details := NULL;
        details.set := CASE WHEN NOT (plan.options).averages THEN '{}'::text[] END;
        RETURN details;
    END IF;
    IF details.outlier_score IS NULL THEN
        details := knn._calibrated(knn._calibration_for(plan), raw, coalesce(confidence, 0.5));
    END IF;
    IF details.set IS NULL AND raw.labels IS NOT NULL AND confidence IS NOT NULL THEN
        details.set := raw.labels || ARRAY(
            SELECT label FROM unnest(knn._eligible_labels(plan, point)) AS label
            WHERE knn._class_name((plan.space).target, label) NOT IN (SELECT knn._class_name((plan.space).target, unnest(raw.labels)))
            ORDER BY knn._label_order((plan.space).target, label), label COLLATE "C");
    END IF;
    RETURN details;
END $$;

-- With no confidence there is only the outlier score.
CREATE OR REPLACE FUNCTION knn._details(plan knn._search_plan, point knn._point, k int, confidence float8) RETURNS knn.details
LANGUAGE plpgsql STABLE AS $$
DECLARE
    asked record := knn._for_query(plan, point);
    raw knn._raw_scores;
BEGIN
    plan := asked.plan;
    point := asked.point;
    raw := knn._raw_scores_of(plan, point, k);
    RETURN knn._details_from(plan, point, raw, CASE WHEN plan.description -> 'fit' ? 'private_scaling'
        THEN (knn._privately_calibrated(plan, ARRAY[point], ARRAY[raw], confidence))[1] END, confidence);
END $$;

CREATE OR REPLACE FUNCTION knn.predict_details(dataset text, query anycompatible, confidence float8 DEFAULT 0.9, proba boolean DEFAULT false,
                                               k int DEFAULT NULL, filter jsonb DEFAULT NULL, exact boolean DEFAULT false,
                                               settings jsonb DEFAULT NULL, features text[] DEFAULT NULL) RETURNS knn.details
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    plan knn._search_plan := knn._plan_call(dataset, k, filter, exact, knn._call_settings(settings, features), voting => true);
    point knn._point;
    details knn.details;
BEGIN
    PERFORM knn._confidence_level(confidence);
    IF proba AND (plan.options).averages THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset %L is a regression, which has no classes to give shares of', dataset),
            HINT = 'Leave proba out.';
    END IF;
    point := knn._query_point(plan.space, query);
    IF NOT point IS NULL THEN
        details := knn._details(plan, point, k, confidence);
    END IF;
    details.proba := CASE WHEN proba THEN details.proba END;
    RETURN details;
END $$;
COMMENT ON FUNCTION knn.predict_details IS
    'knn.predict with the chance that it is right, a set of labels or an interval that is right as often as confidence says, and an outlier score.';

CREATE OR REPLACE FUNCTION knn.outlier_score(dataset text, query anycompatible, filter jsonb DEFAULT NULL, exact boolean DEFAULT false,
                                             settings jsonb DEFAULT NULL, features text[] DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    plan knn._search_plan := knn._plan_call(dataset, NULL, filter, exact, knn._call_settings(settings, features), voting => NULL);
    point knn._point := knn._query_point(plan.space, query);
BEGIN
    RETURN CASE WHEN NOT point IS NULL THEN (knn._details(plan, point, 0, NULL)).outlier_score END;
END $$;
COMMENT ON FUNCTION knn.outlier_score IS 'From 0 to 1. Over 0.5, the query is unlike any stored row.';
