-- The tables and functions that a job has to itself go when it ends. The definition is in sql/.
CREATE FUNCTION knn._drop_job_objects() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE TRIGGER drop_objects AFTER UPDATE OF finished_at OR DELETE ON knn._jobs
FOR EACH ROW WHEN (OLD.status IN ('queued', 'running')) EXECUTE FUNCTION knn._drop_job_objects();
ALTER TABLE knn._jobs ENABLE ALWAYS TRIGGER drop_objects;
